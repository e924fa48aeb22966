"""`attend` for tiles of many rows on Hopper, in Gluon.

A program stays on its multiprocessor, and takes one piece of work after another from `plan.py`.
One warp group, in `load_hopper.py`, only loads, and begins a piece while the others end the one
before. Those take 64 rows each, and run a block's softmax while the tensor cores multiply the
previous block's weights with V, as in `tile_hopper.py`.

A part's blocks are taken from the last to the first, one in each step. A part with no keys takes
one block, all of which is masked.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import (
    fence_async_shared,
    warpgroup_mma,
    warpgroup_mma_wait,
)

from attncore.kernels.hopper import (
    GROUP_ROWS,
    SWIZZLED,
    make_barriers,
    pack,
    release,
    sync_threads,
    take,
    unpack,
)
from attncore.kernels.paged import chain
from attncore.kernels.paged.fp8 import to_fp16
from attncore.kernels.paged.load_hopper import ONE_VALUE, count_blocks, load, tile_rows
from attncore.kernels.paged.plan import find_record, open_plan, read_sizes, read_span, read_work
from attncore.kernels.paged.rows import LOG2_E, NO_SCORE, add_sink, natural, normalise
from attncore.kernels.paged.schedule import UNSPECIALISED
from attncore.kernels.paged.workspace import open_section, row_offset

_THREADS = gl.constexpr(128)  # of a warp group, each of which reports its own copies


@gluon.jit(do_not_specialize=UNSPECIALISED)
def attend_gluon(
    q_ptr: gl.tensor, k_ptr: gl.tensor, v_ptr: gl.tensor, table_ptr: gl.tensor,
    sinks_ptr: gl.tensor, out_ptr: gl.tensor, lse_ptr: gl.tensor, plan_ptr: gl.tensor,
    workspace_ptr: gl.tensor, scale: gl.tensor, softcap: gl.tensor, v_scale: gl.tensor,
    q_token: gl.tensor, q_head: gl.tensor, table_stride: gl.tensor,
    k_page: gl.tensor, k_slot: gl.tensor, k_head: gl.tensor,
    v_page: gl.tensor, v_slot: gl.tensor, v_head: gl.tensor,
    tokens: gl.tensor, group: gl.tensor, window: gl.tensor, heads_kv: gl.tensor,
    slots: gl.tensor, part_rows: gl.tensor, pieces: gl.tensor, waits: gl.tensor,
    DIM: gl.constexpr, ROWS: gl.constexpr, KEYS: gl.constexpr, BLOCKS: gl.constexpr,
    PAGE: gl.constexpr, FLAT: gl.constexpr, WINDOWED: gl.constexpr, CAPPED: gl.constexpr,
    SINKS: gl.constexpr, LSE: gl.constexpr, CHAINED: gl.constexpr,
) -> None:  # fmt: skip
    """Takes 4 warps. The addresses of Q, K and V, and their int32 strides, must divide by 16."""
    GROUPS: gl.constexpr = ROWS // GROUP_ROWS
    FP8: gl.constexpr = k_ptr.dtype.element_ty == gl.int16
    DTYPE: gl.constexpr = gl.float16 if FP8 else q_ptr.dtype.element_ty  # of the matmuls
    rings = _make_rings(DTYPE, DIM, GROUPS, KEYS, BLOCKS, FP8)
    chain.begin(waits, CHAINED)
    queue = (open_plan(plan_ptr, pieces), pieces, heads_kv)
    caches = ((k_ptr, k_page, k_slot, k_head), (v_ptr, v_page, v_slot, v_head))
    queries = (q_ptr.to(gl.pointer_type(DTYPE)), q_token, q_head, group)
    table = (table_ptr, table_stride)
    _, parts_ptr = open_section(workspace_ptr, slots, heads_kv, part_rows, DIM)
    output = (out_ptr, lse_ptr, parts_ptr, sinks_ptr, v_scale, tokens, heads_kv, part_rows)
    job = (rings, queue, group, window, (scale, softcap), output)
    if GROUPS == 2:
        gl.warp_specialize(
            [
                (load, (rings, queue, queries, caches, table, PAGE, FLAT)),
                (_attend, (job, 0, WINDOWED, CAPPED, SINKS, LSE)),
                (_attend, (job, 1, WINDOWED, CAPPED, SINKS, LSE)),
            ],
            [4, 4],
            [224, 224],  # registers, which leaves the loader 56
        )
    else:
        gl.warp_specialize(
            [
                (load, (rings, queue, queries, caches, table, PAGE, FLAT)),
                (_attend, (job, 0, WINDOWED, CAPPED, SINKS, LSE)),
                (_attend, (job, 1, WINDOWED, CAPPED, SINKS, LSE)),
                (_attend, (job, 2, WINDOWED, CAPPED, SINKS, LSE)),
            ],
            [4, 4, 4],
            [160, 160, 160],
        )
    chain.end(CHAINED)


@gluon.jit
def _make_rings(
    dtype: gl.constexpr, DIM: gl.constexpr, GROUPS: gl.constexpr, KEYS: gl.constexpr,
    BLOCKS: gl.constexpr, FP8: gl.constexpr,
) -> gl.tuple:  # fmt: skip
    """Those of the pieces' numbers, of Q, of K and of V."""
    FILLERS: gl.constexpr = 1 if FP8 else _THREADS
    q = gl.allocate_shared_memory(dtype, [GROUPS, GROUP_ROWS, DIM], SWIZZLED)
    k = gl.allocate_shared_memory(dtype, [BLOCKS, KEYS, DIM], SWIZZLED)
    v = gl.allocate_shared_memory(dtype, [BLOCKS, KEYS, DIM], SWIZZLED)
    numbers = gl.allocate_shared_memory(gl.int32, [2, 1], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    tickets = (numbers, make_barriers(2, 1), make_barriers(2, GROUPS))
    q_ring = (q, make_barriers(GROUPS, _THREADS), make_barriers(GROUPS, 1))
    k_ring = (k, make_barriers(BLOCKS, FILLERS), make_barriers(BLOCKS, GROUPS))
    v_ring = (v, make_barriers(BLOCKS, FILLERS), make_barriers(BLOCKS, GROUPS))
    sync_threads()
    return tickets, q_ring, k_ring, v_ring


@gluon.jit
def _attend(
    job: gl.tuple, OWN: gl.constexpr, WINDOWED: gl.constexpr, CAPPED: gl.constexpr,
    SINKS: gl.constexpr, LSE: gl.constexpr,
) -> None:  # fmt: skip
    """The warp group with the number OWN, on one piece after another."""
    rings, queue, group, _, _, output = job
    turn, block = 0, 0  # of all that this program has taken
    record_ptr, head = _next_piece(rings[0], turn, queue)
    while read_work(record_ptr)[3] > 0:
        top, total, out, block = _attend_part(job, record_ptr, turn, block, OWN, WINDOWED, CAPPED)
        _store(out, top, total, (record_ptr, head, group), output, OWN, SINKS, LSE)
        turn += 1
        record_ptr, head = _next_piece(rings[0], turn, queue)


@gluon.jit
def _next_piece(tickets: gl.tuple, turn: gl.tensor, queue: gl.tuple) -> gl.tuple:
    counter_ptr, pieces, heads_kv = queue
    ticket = gl.max(take(tickets, turn).load(ONE_VALUE), 0)
    sync_threads()
    release(tickets, turn)
    return find_record(counter_ptr, ticket // heads_kv, pieces), ticket % heads_kv


@gluon.jit
def _attend_part(
    job: gl.tuple, record_ptr: gl.tensor, turn: gl.tensor, block: gl.tensor, OWN: gl.constexpr,
    WINDOWED: gl.constexpr, CAPPED: gl.constexpr,
) -> gl.tuple:  # fmt: skip
    """Each row's highest score, sum of weights and weighted sum of V; and the next block."""
    rings, _, group, window, given_scales, output = job
    scale, softcap = given_scales
    _tickets, q_ring, k_ring, v_ring = rings
    KEYS: gl.constexpr = k_ring[0].shape[1]
    DIM: gl.constexpr = k_ring[0].shape[2]
    SCORES: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, KEYS, 16])
    OUT: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, DIM, 16])
    span = read_span(record_ptr)
    begin, end, earliest, latest = span
    blocks, last = count_blocks(span, KEYS)
    first_query, queries, keys = read_sizes(record_ptr)
    row = OWN * GROUP_ROWS + gl.arange(0, GROUP_ROWS, gl.SliceLayout(1, SCORES))
    position = keys - queries + tile_rows(record_ptr, 0, group, row)[0] - first_query
    mask = (gl.where(begin < end, position - last, -1) - block * KEYS, window)

    own_queries = turn * q_ring[0].shape[0] + OWN
    q = take(q_ring, own_queries)
    scale = gl.full([GROUP_ROWS], 1.0, gl.float32, gl.SliceLayout(1, SCORES)) * scale
    if q.dtype != output[0].dtype.element_ty:
        scale *= _to_fp16(q, SCORES)
    # The factors of a product before the cap, and of a score after it.
    scales = (scale, scale)
    if CAPPED:
        scales = (scale * 2 / softcap, gl.full_like(scale, LOG2_E) * softcap)
    k = take(k_ring, block).permute([1, 0])
    fence_async_shared()
    nothing = gl.zeros([GROUP_ROWS, KEYS], gl.float32, SCORES)
    products = warpgroup_mma(q, k, nothing, use_acc=False)
    release(k_ring, block)
    scores = _scores(products, scales[0], mask, block, WINDOWED, CAPPED, True)
    top = gl.maximum(gl.max(scores, 1) * scales[1], NO_SCORE)
    exact = gl.exp2(scores * scales[1][:, None] - top[:, None])
    out = gl.zeros([GROUP_ROWS, DIM], gl.float32, OUT)
    state = (top, gl.sum(exact, 1), pack(exact.to(q.dtype)), out)

    # Every row sees the whole of the blocks [clear_from, clear_to).
    stop = block + blocks
    clear_from = gl.maximum(stop - gl.maximum(earliest + 1 - begin, 0) // KEYS, block + 1)
    clear_to = stop
    if WINDOWED:
        behind = (gl.maximum(latest - window + 1 - begin, 0) + KEYS - 1) // KEYS
        clear_to = gl.maximum(stop - behind, clear_from)
    for step in range(block + 1, clear_from):
        state = _step(rings, q, state, scales, mask, step, WINDOWED, CAPPED, True)
    for step in range(clear_from, clear_to):
        state = _step(rings, q, state, scales, mask, step, WINDOWED, CAPPED, False)
    if WINDOWED:
        for step in range(clear_to, stop):
            state = _step(rings, q, state, scales, mask, step, WINDOWED, CAPPED, True)
    release(q_ring, own_queries)
    top, total, pairs, out = state
    v = take(v_ring, stop - 1)
    fence_async_shared()
    out = warpgroup_mma(unpack(pairs, q, OUT), v, out)
    release(v_ring, stop - 1)
    return top, total, out, stop


@gluon.jit
def _to_fp16(buffer: gl.shared_memory_descriptor, SCORES: gl.constexpr) -> gl.tensor:
    """Converts queries that were copied as bf16, and returns what each row was divided by."""
    q, size = to_fp16(buffer.load(gl.DotOperandLayout(0, SCORES, 2)).to(gl.bfloat16, bitcast=True))
    buffer.store(q)
    fence_async_shared()
    sync_threads()
    return gl.convert_layout(size, gl.SliceLayout(1, SCORES))


@gluon.jit
def _step(
    rings: gl.tuple, q: gl.tensor, state: gl.tuple, scales: gl.tuple, mask: gl.tuple,
    block: gl.tensor, WINDOWED: gl.constexpr, CAPPED: gl.constexpr, MASKED: gl.constexpr,
) -> gl.tuple:  # fmt: skip
    """Turns this block's keys into weights, and adds the previous block's values to the output."""
    _, _, k_ring, v_ring = rings
    top, total, pairs, out = state
    SCORES: gl.constexpr = pairs.type.layout
    OUT: gl.constexpr = out.type.layout
    weights = unpack(pairs, q, OUT)
    k = take(k_ring, block).permute([1, 0])
    v = take(v_ring, block - 1)
    fence_async_shared()  # cp.async writes through another proxy than the tensor cores read
    nothing = gl.zeros([GROUP_ROWS, pairs.shape[1]], gl.float32, SCORES)
    scoring = warpgroup_mma(q, k, nothing, use_acc=False, is_async=True)
    mixing = warpgroup_mma(weights, v, out, is_async=True)
    products = warpgroup_mma_wait(1, deps=[scoring])
    release(k_ring, block)
    scores = _scores(products, scales[0], mask, block, WINDOWED, CAPPED, MASKED)
    new_top = gl.maximum(top, gl.max(scores, 1) * scales[1])
    exact = gl.exp2(scores * scales[1][:, None] - new_top[:, None])
    shrink = gl.exp2(top - new_top)
    total = total * shrink + gl.sum(exact, 1)
    # This passes at once, but as a branch it keeps ptxas from moving the next wait up.
    take(v_ring, block - 1)
    out, weights, exact, total = warpgroup_mma_wait(0, deps=[mixing, weights, exact, total])
    release(v_ring, block - 1)
    out *= gl.convert_layout(shrink, gl.SliceLayout(1, OUT))[:, None]
    return new_top, total, pack(exact.to(q.dtype)), out


@gluon.jit
def _scores(
    products: gl.tensor, scale: gl.tensor, mask: gl.tuple, block: gl.tensor,
    WINDOWED: gl.constexpr, CAPPED: gl.constexpr, MASKED: gl.constexpr,
) -> gl.tensor:  # fmt: skip
    """`mask` is each row's position, counted from where block 0 would begin, and the window."""
    if CAPPED:  # tanh(x) = 1 - 2 / (exp(2x) + 1)
        products = 1 - 2 * _reciprocal(gl.exp2(products * scale[:, None]) + 1)
    if MASKED:
        KEYS: gl.constexpr = products.shape[1]
        key = gl.arange(0, KEYS, gl.SliceLayout(0, products.type.layout))[None, :]
        # Bits 1 and 2 of a key come from the thread. The rest are constants, and need no register.
        position, key = (mask[0] + block * KEYS)[:, None] - (key & 6), key & -7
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
    out: gl.tensor, top: gl.tensor, total: gl.tensor, piece: gl.tuple, output: gl.tuple,
    OWN: gl.constexpr, SINKS: gl.constexpr, LSE: gl.constexpr,
) -> None:  # fmt: skip
    """Writes the output or the part."""
    out_ptr, lse_ptr, parts_ptr, sinks_ptr, factor, tokens, heads_kv, part_rows = output
    record_ptr, head, group = piece
    _, _, part, parts, slot = read_work(record_ptr)
    DIM: gl.constexpr = out.shape[1]
    PER_ROW: gl.constexpr = gl.SliceLayout(1, out.type.layout)
    top, total = gl.convert_layout(top, PER_ROW), gl.convert_layout(total, PER_ROW)
    row = OWN * GROUP_ROWS + gl.arange(0, GROUP_ROWS, PER_ROW)
    token, own_head, is_real = tile_rows(record_ptr, head, group, row)
    if SINKS:
        top, total, shrink = add_sink(top, total, gl.load(sinks_ptr + own_head), part)
        factor *= shrink
    inverse, log_sum = normalise(top, total)
    out *= (factor * inverse)[:, None]

    if parts == 1:
        # In this layout, four threads write a whole sector of 32 bytes.
        WIDE: gl.constexpr = gl.DotOperandLayout(0, out.type.layout, 4)
        vector = gl.where(is_real, token * heads_kv * group + own_head, -1)
        vector = gl.convert_layout(vector, gl.SliceLayout(1, WIDE))[:, None]
        channel = gl.arange(0, DIM, gl.SliceLayout(0, WIDE))[None, :]
        values = gl.convert_layout(out.to(out_ptr.dtype.element_ty), WIDE)
        gl.store(out_ptr + vector.to(gl.int64) * DIM + channel, values, vector >= 0)
        if LSE:
            gl.store(lse_ptr + own_head * tokens + token, natural(log_sum), is_real)
    else:
        rows_ptr = parts_ptr + row_offset(slot, head, row, heads_kv, part_rows, DIM)
        column = gl.arange(0, DIM, gl.SliceLayout(0, out.type.layout))
        gl.store(rows_ptr[:, None] + column[None, :], out, is_real[:, None])
        gl.store(rows_ptr + DIM, log_sum, is_real)
