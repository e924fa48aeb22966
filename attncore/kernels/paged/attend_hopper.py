"""`attend` for tiles of 128 rows on Hopper, in Gluon, with the same arguments and results.

One warp group only loads K and V. It uses cp.async, since pages may be too small for TMA, and
leaves zeros for the keys past a part's end. Two more take 64 rows each, and run a block's softmax
while the tensor cores multiply the previous block's weights with V, as in `tile_hopper.py`.

A part's blocks are taken from the last to the first, one in each step. A part with no keys takes
one block, all of which is masked.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.ampere import async_copy
from triton.experimental.gluon.language.nvidia.hopper import (
    fence_async_shared,
    mbarrier,
    warpgroup_mma,
    warpgroup_mma_wait,
)
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from attncore.kernels.hopper import (
    BLOCK_KEYS,
    GROUP_ROWS,
    STAGES,
    make_barriers,
    pack,
    release,
    sync_threads,
    take,
    unpack,
)
from attncore.kernels.paged.attend import LOG2_E, NO_SCORE, UNSPECIALISED
from attncore.kernels.paged.schedule import find_work, key_range, request_sizes
from attncore.kernels.paged.workspace import open_section, row_offset

_THREADS = gl.constexpr(128)  # of a warp group, each of which reports its own copies
_VECTORS = gl.constexpr(gl.BlockedLayout([1, 8], [4, 8], [4, 1], [1, 0]))  # 16 bytes at a time


@gluon.jit(do_not_specialize=UNSPECIALISED)
def attend_gluon(
    q_ptr: gl.tensor, k_ptr: gl.tensor, v_ptr: gl.tensor, table_ptr: gl.tensor,
    lens_ptr: gl.tensor, starts_ptr: gl.tensor, sinks_ptr: gl.tensor, out_ptr: gl.tensor,
    workspace_ptr: gl.tensor, scale: gl.tensor, softcap: gl.tensor, v_scale: gl.tensor,
    q_token: gl.tensor, q_head: gl.tensor, table_stride: gl.tensor,
    k_page: gl.tensor, k_slot: gl.tensor, k_head: gl.tensor,
    v_page: gl.tensor, v_slot: gl.tensor, v_head: gl.tensor,
    requests: gl.tensor, capacity: gl.tensor, group: gl.tensor, window: gl.tensor,
    fewest_rows: gl.tensor, most_rows: gl.tensor, heads_kv: gl.tensor,
    at_once: gl.tensor, shares: gl.tensor, least_share: gl.tensor, taper: gl.tensor,
    slots: gl.tensor, part_rows: gl.tensor, fixed_parts: gl.tensor,
    DIM: gl.constexpr, REQUESTS: gl.constexpr, ROWS: gl.constexpr, KEYS: gl.constexpr,
    PAGE: gl.constexpr, FLAT: gl.constexpr, PACKED: gl.constexpr, WINDOWED: gl.constexpr,
    CAPPED: gl.constexpr, SINKS: gl.constexpr, BLOCKS: gl.constexpr, CHAINED: gl.constexpr,
) -> None:  # fmt: skip
    """Takes 4 warps. The addresses of Q, K and V, and their int32 strides, must divide by 16."""
    gl.static_assert(PACKED and ROWS == 2 * GROUP_ROWS and KEYS == BLOCK_KEYS)
    if CHAINED:
        gdc_launch_dependents()
    program, head = gl.program_id(0) // heads_kv, gl.program_id(0) % heads_kv
    batch = (lens_ptr, starts_ptr, requests, capacity, group, window, fewest_rows, most_rows)
    notes_ptr, parts_ptr = open_section(workspace_ptr, slots, heads_kv, part_rows, DIM)
    index = gl.arange(0, REQUESTS, gl.BlockedLayout([(REQUESTS + 127) // 128], [32], [4], [0]))
    sharing = (at_once, shares, least_share, taper)
    work = find_work(batch, index, program, sharing, notes_ptr, head == 0, ROWS, PACKED, WINDOWED)
    request, first_row, part, parts, slot = work
    if parts > 0:
        first_query, queries, keys = request_sizes(batch, request, PACKED)
        tile = (first_row, first_query, queries, head, group)
        span = key_range(batch, work, queries, keys, ROWS, KEYS, PACKED, WINDOWED)
        memory = _allocate(q_ptr.dtype.element_ty, DIM)
        for half in gl.static_range(2):
            token, own_head, is_real = _rows(tile, half, gl.SliceLayout(1, _VECTORS))
            q_rows = q_ptr + token * q_token + own_head.to(gl.int64) * q_head
            _copy(memory[0].index(half), memory[1].index(half), q_rows, is_real)

        k_cache = (k_ptr + head.to(gl.int64) * k_head, k_page, k_slot)
        v_cache = (v_ptr + head.to(gl.int64) * v_head, v_page, v_slot)
        pages_ptr = table_ptr + request.to(gl.int64) * table_stride
        scoring = (span, keys, window, scale, softcap)
        output = (out_ptr, parts_ptr, sinks_ptr, v_scale, slot, part, parts, heads_kv, part_rows)
        gl.warp_specialize(
            [
                (_load, (memory, k_cache, v_cache, pages_ptr, span, PAGE, FLAT)),
                (_attend, (memory, tile, scoring, output, 0, DIM, WINDOWED, CAPPED, SINKS)),
                (_attend, (memory, tile, scoring, output, 1, DIM, WINDOWED, CAPPED, SINKS)),
            ],
            [4, 4],
            [232, 232],  # registers, which leaves the loader 40
        )
    # A kernel that waits for this one must not overtake the one before it.
    if CHAINED and gl.program_id(0) == gl.num_programs(0) - 1:
        gdc_wait()


@gluon.jit
def _allocate(dtype: gl.constexpr, DIM: gl.constexpr) -> gl.tuple:
    """The two halves of Q, the barriers that say they are loaded, and the rings of K and V."""
    SHARED: gl.constexpr = gl.NVMMASharedLayout(swizzle_byte_width=128, element_bitwidth=16, rank=2)
    q = gl.allocate_shared_memory(dtype, [2, GROUP_ROWS, DIM], SHARED)
    k = gl.allocate_shared_memory(dtype, [STAGES, BLOCK_KEYS, DIM], SHARED)
    v = gl.allocate_shared_memory(dtype, [STAGES, BLOCK_KEYS, DIM], SHARED)
    # A ring is its buffers, the barriers that say "loaded", and those that say "used by both".
    k_ring = (k, make_barriers(STAGES, _THREADS), make_barriers(STAGES, 2))
    v_ring = (v, make_barriers(STAGES, _THREADS), make_barriers(STAGES, 2))
    q_ready = make_barriers(2, _THREADS)
    sync_threads()
    return q, q_ready, k_ring, v_ring


@gluon.jit
def _rows(tile: gl.tuple, HALF: gl.constexpr, LAYOUT: gl.constexpr) -> gl.tuple:
    """The token and the query head of each row in half a tile, and whether the row exists."""
    first_row, first_query, queries, head, group = tile
    row = first_row + HALF * GROUP_ROWS + gl.arange(0, GROUP_ROWS, LAYOUT)
    query, member = row // group, row % group
    return (first_query + query).to(gl.int64), head * group + member, query < queries


@gluon.jit
def _count_blocks(span: gl.tuple) -> gl.tuple:
    """The blocks of a part, and the first key of the last one."""
    blocks = gl.maximum((span[1] - span[0] + BLOCK_KEYS - 1) // BLOCK_KEYS, 1)
    return blocks, span[0] + (blocks - 1) * BLOCK_KEYS


@gluon.jit
def _copy(
    buffer: gl.shared_memory_descriptor, loaded: gl.shared_memory_descriptor, rows: gl.tensor,
    valid: gl.tensor,
) -> None:  # fmt: skip
    """Starts to copy rows. Those that are not valid are never read, and become zeros."""
    channel = gl.arange(0, buffer.shape[1], gl.SliceLayout(0, _VECTORS))
    async_copy.async_copy_global_to_shared(buffer, rows[:, None] + channel[None, :], valid[:, None])
    async_copy.mbarrier_arrive(loaded, increment_count=False)


@gluon.jit
def _load(
    memory: gl.tuple, k_cache: gl.tuple, v_cache: gl.tuple, pages_ptr: gl.tensor, span: gl.tuple,
    PAGE: gl.constexpr, FLAT: gl.constexpr,
) -> None:  # fmt: skip
    blocks, last = _count_blocks(span)
    for step in range(blocks):
        key = last - step * BLOCK_KEYS + gl.arange(0, BLOCK_KEYS, gl.SliceLayout(1, _VECTORS))
        place, valid = key.to(gl.uint32), key < span[1]
        # The page numbers arrive during the wait for a free buffer, blocks ahead of their use.
        page, slot = gl.load(pages_ptr + place // PAGE, valid, 0), (place % PAGE).to(gl.int32)
        _fill(memory[2], k_cache, step, page, slot, valid, PAGE, FLAT)
        _fill(memory[3], v_cache, step, page, slot, valid, PAGE, FLAT)


@gluon.jit
def _fill(
    ring: gl.tuple, cache: gl.tuple, step: gl.tensor, page: gl.tensor, slot: gl.tensor,
    valid: gl.tensor, PAGE: gl.constexpr, FLAT: gl.constexpr,
) -> None:  # fmt: skip
    buffers, loaded, used = ring
    ptr, page_stride, slot_stride = cache
    stage = step % STAGES
    mbarrier.wait(used.index(stage), (step // STAGES & 1) ^ 1)  # passes at once the first time
    if FLAT:  # pages follow each other, so one product finds a key
        rows = _advance(ptr, page * PAGE + slot, slot_stride)
    else:
        rows = _advance(_advance(ptr, page, page_stride), slot, slot_stride)
    _copy(buffers.index(stage), loaded.index(stage), rows, valid)


@gluon.jit
def _advance(ptr: gl.tensor, count: gl.tensor, stride: gl.tensor) -> gl.tensor:
    """`ptr + count * stride` in one instruction. The compiler's own six make the loader spill.

    It is marked impure so that the compiler does not keep K's and V's addresses at once.
    """
    gl.static_assert(stride.dtype == gl.int32)
    arguments = [count, 2 * stride.to(gl.uint32), ptr.to(gl.int64)]
    address = gl.inline_asm_elementwise(
        "mad.wide.u32 $0, $1, $2, $3;", "=l,r,r,l", arguments, gl.int64, is_pure=False, pack=1
    )
    return gl.multiple_of(address.to(ptr.dtype), [16])


@gluon.jit
def _attend(
    memory: gl.tuple, tile: gl.tuple, scoring: gl.tuple, output: gl.tuple, HALF: gl.constexpr,
    DIM: gl.constexpr, WINDOWED: gl.constexpr, CAPPED: gl.constexpr, SINKS: gl.constexpr,
) -> None:  # fmt: skip
    q_halves, q_ready, k_ring, v_ring = memory
    span, keys, window, scale, softcap = scoring
    begin, end, earliest, latest = span
    SCORES: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, BLOCK_KEYS, 16])
    OUT: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, DIM, 16])
    blocks, last = _count_blocks(span)
    first_row, _, queries, _, group = tile
    row = first_row + HALF * GROUP_ROWS + gl.arange(0, GROUP_ROWS, gl.SliceLayout(1, SCORES))
    position = keys - queries + (row.to(gl.uint32) // group.to(gl.uint32)).to(gl.int32)
    mask = (gl.where(begin < end, position - last, -1), window)
    # The factors of a product before the cap, and of a score after it.
    scales = (scale * 2 / softcap, softcap * LOG2_E) if CAPPED else (scale, scale)

    mbarrier.wait(q_ready.index(HALF), 0)
    q = q_halves.index(HALF).load(gl.DotOperandLayout(0, SCORES, 2))
    k = take(k_ring, 0, DIM).permute([1, 0])
    fence_async_shared()
    products = warpgroup_mma(
        q, k, gl.zeros([GROUP_ROWS, BLOCK_KEYS], gl.float32, SCORES), use_acc=False
    )
    release(k_ring, 0)
    scores = _scores(products, scales[0], mask, 0, WINDOWED, CAPPED, True)
    top = gl.maximum(gl.max(scores, 1) * scales[1], NO_SCORE)
    exact = gl.exp2(scores * scales[1] - top[:, None])
    out = gl.zeros([GROUP_ROWS, DIM], gl.float32, OUT)
    state = (top, gl.sum(exact, 1), pack(exact.to(q.dtype)), out)

    # Every row sees the whole of the blocks in the steps [clear_from, clear_to).
    clear_from = gl.maximum(blocks - gl.maximum(earliest + 1 - begin, 0) // BLOCK_KEYS, 1)
    clear_to = blocks
    if WINDOWED:
        behind = (gl.maximum(latest - window + 1 - begin, 0) + BLOCK_KEYS - 1) // BLOCK_KEYS
        clear_to = gl.maximum(blocks - behind, clear_from)
    for step in range(1, clear_from):
        state = _step(memory, q, state, scales, mask, step, HALF, DIM, WINDOWED, CAPPED, True)
    for step in range(clear_from, clear_to):
        state = _step(memory, q, state, scales, mask, step, HALF, DIM, WINDOWED, CAPPED, False)
    if WINDOWED:
        for step in range(clear_to, blocks):
            state = _step(memory, q, state, scales, mask, step, HALF, DIM, WINDOWED, CAPPED, True)
    top, total, pairs, out = state
    v = take(v_ring, blocks - 1, DIM)
    fence_async_shared()
    out = warpgroup_mma(unpack(pairs, q, OUT), v, out)
    _store(out, top, total, q_halves.index(HALF), tile, output, HALF, DIM, SINKS)


@gluon.jit
def _step(
    memory: gl.tuple, q: gl.tensor, state: gl.tuple, scales: gl.tuple, mask: gl.tuple,
    step: gl.tensor, HALF: gl.constexpr, DIM: gl.constexpr, WINDOWED: gl.constexpr,
    CAPPED: gl.constexpr, MASKED: gl.constexpr,
) -> gl.tuple:  # fmt: skip
    """Turns this block's keys into weights, and adds the previous block's values to the output."""
    _, q_ready, k_ring, v_ring = memory
    top, total, pairs, out = state
    SCORES: gl.constexpr = pairs.type.layout
    OUT: gl.constexpr = out.type.layout
    weights = unpack(pairs, q, OUT)
    k = take(k_ring, step, DIM).permute([1, 0])
    v = take(v_ring, step - 1, DIM)
    fence_async_shared()  # cp.async writes through another proxy than the tensor cores read
    nothing = gl.zeros([GROUP_ROWS, BLOCK_KEYS], gl.float32, SCORES)
    scoring = warpgroup_mma(q, k, nothing, use_acc=False, is_async=True)
    mixing = warpgroup_mma(weights, v, out, is_async=True)
    products = warpgroup_mma_wait(1, deps=[scoring])
    release(k_ring, step)
    scores = _scores(products, scales[0], mask, step, WINDOWED, CAPPED, MASKED)
    new_top = gl.maximum(top, gl.max(scores, 1) * scales[1])
    exact, shrink = gl.exp2(scores * scales[1] - new_top[:, None]), gl.exp2(top - new_top)
    total = total * shrink + gl.sum(exact, 1)
    # This passes at once, but as a branch it keeps ptxas from moving the next wait up.
    mbarrier.wait(q_ready.index(HALF), 0)
    out, weights, exact, total = warpgroup_mma_wait(0, deps=[mixing, weights, exact, total])
    release(v_ring, step - 1)
    out *= gl.convert_layout(shrink, gl.SliceLayout(1, OUT))[:, None]
    return new_top, total, pack(exact.to(q.dtype)), out


@gluon.jit
def _scores(
    products: gl.tensor, scale: gl.tensor, mask: gl.tuple, step: gl.tensor, WINDOWED: gl.constexpr,
    CAPPED: gl.constexpr, MASKED: gl.constexpr,
) -> gl.tensor:  # fmt: skip
    """`mask` is each row's position, counted from the last block's first key, and the window."""
    if CAPPED:  # tanh(x) = 1 - 2 / (exp(2x) + 1)
        products = 1 - 2 * _reciprocal(gl.exp2(products * scale) + 1)
    if MASKED:
        key = gl.arange(0, BLOCK_KEYS, gl.SliceLayout(0, products.type.layout))[None, :]
        # Bits 1 and 2 of a key come from the thread. The rest are constants, and need no register.
        position, key = (mask[0] + step * BLOCK_KEYS)[:, None] - (key & 6), key & -7
        if WINDOWED:  # a later key is at a negative distance, which wraps around
            seen = (position - key).to(gl.uint32) < mask[1].to(gl.uint32)
        else:
            seen = key <= position
        products = gl.where(seen, products, -float("inf"))
    return products


@gluon.jit
def _reciprocal(x: gl.tensor) -> gl.tensor:
    """One instruction, which is exact to the last bit but one. A division takes several."""
    return gl.inline_asm_elementwise(
        "rcp.approx.ftz.f32 $0, $1;", "=f,f", [x], gl.float32, is_pure=True, pack=1
    )


@gluon.jit
def _store(
    out: gl.tensor, top: gl.tensor, total: gl.tensor, buffer: gl.shared_memory_descriptor,
    tile: gl.tuple, output: gl.tuple, HALF: gl.constexpr, DIM: gl.constexpr, SINKS: gl.constexpr,
) -> None:  # fmt: skip
    """Writes the output or the part. `buffer` is that of the queries, which is free by now."""
    out_ptr, parts_ptr, sinks_ptr, factor, slot, part, parts, heads_kv, part_rows = output
    head, group = tile[3], tile[4]
    PER_ROW: gl.constexpr = gl.SliceLayout(1, out.type.layout)
    top, total = gl.convert_layout(top, PER_ROW), gl.convert_layout(total, PER_ROW)
    _token, own_head, is_real = _rows(tile, HALF, PER_ROW)
    if SINKS:  # in one part only
        sink = gl.load(sinks_ptr + own_head).to(gl.float32) * LOG2_E
        sink = gl.where(part == 0, sink, 2 * NO_SCORE)
        new_top = gl.maximum(top, sink)
        shrink, top = gl.exp2(top - new_top), new_top
        total, factor = total * shrink + gl.exp2(sink - top), factor * shrink
    total = gl.maximum(total, 1e-30)
    out *= (factor / total)[:, None]

    if parts == 1:  # through shared memory, so that each thread writes 16 bytes at a time
        buffer.store(out.to(buffer.dtype))
        sync_threads()
        token, its_head, exists = _rows(tile, HALF, gl.SliceLayout(1, _VECTORS))
        vectors_ptr = out_ptr + (token * heads_kv * group + its_head) * DIM
        channel = gl.arange(0, DIM, gl.SliceLayout(0, _VECTORS))
        gl.store(vectors_ptr[:, None] + channel[None, :], buffer.load(_VECTORS), exists[:, None])
    else:
        row = HALF * GROUP_ROWS + gl.arange(0, GROUP_ROWS, PER_ROW)
        rows_ptr = parts_ptr + row_offset(slot, head, row, heads_kv, part_rows, DIM)
        column = gl.arange(0, DIM, gl.SliceLayout(0, out.type.layout))
        gl.store(rows_ptr[:, None] + column[None, :], out, is_real[:, None])
        gl.store(rows_ptr + DIM, top + gl.log2(total), is_real)
