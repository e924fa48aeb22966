"""`attend` for latent attention on Hopper, in Gluon, with the same arguments and results.

A tile has few heads, and Hopper's matmuls have 64 rows. So everything is transposed: the rows are a
block's keys, or the output's channels, and the columns are heads. While one block is multiplied,
the next is being copied.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.ampere import async_copy
from triton.experimental.gluon.language.nvidia.hopper import (
    fence_async_shared,
    warpgroup_mma,
    warpgroup_mma_wait,
)

from attncore.kernels.hopper import SWIZZLED, VECTORS, async_load, sync_threads
from attncore.kernels.paged import chain
from attncore.kernels.paged.rows import NO_SCORE, natural, normalise
from attncore.kernels.paged.schedule import (
    UNSPECIALISED,
    find_work,
    fixed_work,
    key_range,
    request_sizes,
)
from attncore.kernels.paged.workspace import open_section, row_offset

_FROM_LANE_0 = gl.constexpr("shfl.sync.idx.b32 $0, $1, 0, 31, -1;")


@gluon.jit(do_not_specialize=UNSPECIALISED)
def latent_gluon(
    q_ptr: gl.tensor, v_ptr: gl.tensor, table_ptr: gl.tensor, lens_ptr: gl.tensor,
    lists_ptr: gl.tensor, out_ptr: gl.tensor, lse_ptr: gl.tensor, workspace_ptr: gl.tensor,
    scale: gl.tensor, q_token: gl.tensor, q_head: gl.tensor, table_stride: gl.tensor,
    v_page: gl.tensor, v_slot: gl.tensor, list_stride: gl.tensor, list_length: gl.tensor,
    requests: gl.tensor, capacity: gl.tensor, group: gl.tensor,
    at_once: gl.tensor, shares: gl.tensor, least_share: gl.tensor, taper: gl.tensor,
    most_parts: gl.tensor, slots: gl.tensor, part_rows: gl.tensor, waits: gl.tensor,
    DIM: gl.constexpr, ROPE: gl.constexpr, REQUESTS: gl.constexpr, ROWS: gl.constexpr,
    KEYS: gl.constexpr, PAGE: gl.constexpr, LISTED: gl.constexpr, LSE: gl.constexpr,
    CHAINED: gl.constexpr,
) -> None:  # fmt: skip
    """Takes 4 warps. The addresses of Q and the cache, and their strides, must divide by 16."""
    chain.begin(waits, CHAINED)
    batch = (lens_ptr, lens_ptr, requests, capacity, group, 0, 1, group)
    notes_ptr, parts_ptr = open_section(workspace_ptr, slots, 1, part_rows, DIM)
    if REQUESTS == 0:
        work = fixed_work(gl.program_id(0), most_parts, ROWS)
    else:
        index = gl.arange(0, REQUESTS, gl.BlockedLayout([(REQUESTS + 127) // 128], [32], [4], [0]))
        sharing = (at_once, shares, least_share, taper, most_parts)
        work = find_work(
            batch, index, gl.program_id(0), sharing, notes_ptr, True, ROWS, False, False
        )
        work = _uniform(work)
    request, first_row, _, parts, slot = work
    request = request.to(gl.int64)
    if parts > 0:
        keys = request_sizes(batch, request, False)[2]
        span = key_range(batch, work, 1, list_length if LISTED else keys, ROWS, KEYS, False, False)
        q = (
            gl.allocate_shared_memory(q_ptr.dtype.element_ty, [ROWS, DIM], SWIZZLED),
            gl.allocate_shared_memory(q_ptr.dtype.element_ty, [ROWS, ROPE], SWIZZLED),
        )
        head = first_row + gl.arange(0, ROWS, gl.SliceLayout(1, VECTORS))
        _copy(q, q_ptr + request * q_token + head.to(gl.int64) * q_head, head < group)
        listing = (lists_ptr + request * list_stride, span[1], keys)
        cache = (v_ptr, table_ptr + request * table_stride, v_page, v_slot)
        top, total, out = _attend_keys(q, cache, listing, span, scale, KEYS, PAGE, LISTED)

        row = gl.arange(0, ROWS, gl.SliceLayout(0, out.type.layout))
        head, channel = first_row + row, gl.arange(0, DIM, gl.SliceLayout(1, out.type.layout))
        inverse, log_sum = normalise(top, total)
        out *= inverse[None, :]
        if parts == 1:
            rows_ptr = out_ptr + (request * group + head) * DIM
            gl.store(rows_ptr[None, :] + channel[:, None], out, (head < group)[None, :])
            if LSE:
                gl.store(lse_ptr + head * requests + request, natural(log_sum), head < group)
        else:
            part_ptr = parts_ptr + row_offset(slot, 0, row, 1, part_rows, DIM)
            gl.store(part_ptr[None, :] + channel[:, None], out, (head < group)[None, :])
            gl.store(part_ptr + DIM, log_sum, head < group)


@gluon.jit
def _attend_keys(
    q: gl.tuple, cache: gl.tuple, listing: gl.tuple, span: gl.tuple, scale: gl.tensor,
    KEYS: gl.constexpr, PAGE: gl.constexpr, LISTED: gl.constexpr,
) -> gl.tuple:  # fmt: skip
    """Each head's highest score, to base 2, its sum of weights, and its weighted sum of V."""
    ROWS: gl.constexpr = q[0].shape[0]
    DIM: gl.constexpr = q[0].shape[1]
    MATMUL: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, ROWS, 16])
    begin, end = span[0], span[1]
    blocks = (
        gl.allocate_shared_memory(q[0].dtype, [2, KEYS, DIM], SWIZZLED),
        gl.allocate_shared_memory(q[0].dtype, [2, KEYS, q[1].shape[1]], SWIZZLED),
    )
    weights = gl.allocate_shared_memory(q[0].dtype, [ROWS, KEYS], SWIZZLED)
    copied = gl.arange(0, KEYS, gl.SliceLayout(1, VECTORS))
    scored = gl.arange(0, KEYS, gl.SliceLayout(1, MATMUL))

    first = _find_rows(cache, _positions(listing, begin + copied, LISTED), PAGE)
    second = _find_rows(cache, _positions(listing, begin + KEYS + copied, LISTED), PAGE)
    _copy(_block(blocks, 0), first[0], first[1])
    async_copy.commit_group()
    if begin + KEYS < end:
        _copy(_block(blocks, 1), second[0], second[1])
    async_copy.commit_group()

    top = gl.full([ROWS], NO_SCORE, gl.float32, gl.SliceLayout(0, MATMUL))
    total = gl.zeros([KEYS, ROWS], gl.float32, MATMUL)  # summed at the end
    out = gl.zeros([DIM, ROWS], gl.float32, MATMUL)
    for step in range((end - begin + KEYS - 1) // KEYS):
        at, block = begin + step * KEYS, _block(blocks, step % 2)
        ahead = _positions(listing, at + 2 * KEYS + copied, LISTED)
        seen = _positions(listing, at + scored, LISTED)[1]
        async_copy.wait_group(1)
        fence_async_shared()  # cp.async writes through another proxy than the tensor cores read
        sync_threads()
        nothing = gl.zeros([KEYS, ROWS], gl.float32, MATMUL)
        scoring = warpgroup_mma(
            block[0], q[0].permute([1, 0]), nothing, use_acc=False, is_async=True
        )
        scoring = warpgroup_mma(block[1], q[1].permute([1, 0]), scoring, is_async=True)
        rows, valid = _find_rows(cache, ahead, PAGE)
        scores = warpgroup_mma_wait(0, deps=[scoring])
        scores = gl.where(seen[:, None], scores * scale, -float("inf"))
        new_top = gl.maximum(top, gl.max(scores, 0))
        exact, shrink, top = gl.exp2(scores - new_top[None, :]), gl.exp2(top - new_top), new_top
        total = total * shrink[None, :] + exact
        weights.permute([1, 0]).store(exact.to(weights.dtype))
        out *= shrink[None, :]
        fence_async_shared()
        sync_threads()
        out = warpgroup_mma(block[0].permute([1, 0]), weights.permute([1, 0]), out)
        sync_threads()
        if at + 2 * KEYS < end:
            _copy(block, rows, valid)
        async_copy.commit_group()
    async_copy.wait_group(0)
    return top, gl.sum(total, 0), out


@gluon.jit
def _uniform(values: gl.tuple) -> gl.tuple:
    """The same values. ptxas then knows that all threads have them, and spares 250 instructions."""
    shuffled = gl.tuple([])
    for each in gl.static_range(len(values)):
        shuffled += (
            gl.inline_asm_elementwise(_FROM_LANE_0, "=r,r", [values[each]], gl.int32, False, 1),
        )
    return shuffled


@gluon.jit
def _block(blocks: gl.tuple, index: gl.tensor) -> gl.tuple:
    return blocks[0].index(index), blocks[1].index(index)


@gluon.jit
def _positions(listing: gl.tuple, key: gl.tensor, LISTED: gl.constexpr) -> gl.tuple:
    """Where some keys of a part are in their request, and whether each exists."""
    list_ptr, end, keys = listing
    if LISTED:
        position = gl.load(list_ptr + key, key < end, -1).to(gl.uint32)
        return position, position < keys.to(gl.uint32)
    else:
        return key.to(gl.uint32), key < end


@gluon.jit
def _find_rows(cache: gl.tuple, positions: gl.tuple, PAGE: gl.constexpr) -> gl.tuple:
    ptr, pages_ptr, page_stride, slot_stride = cache
    position, valid = positions
    page = gl.load(pages_ptr + position // PAGE, valid, 0)
    return ptr + page.to(gl.int64) * page_stride + (position % PAGE).to(
        gl.int64
    ) * slot_stride, valid


@gluon.jit
def _copy(buffers: gl.tuple, rows: gl.tensor, valid: gl.tensor) -> None:
    """Starts to copy rows. Those that are not valid are never read, and become zeros."""
    for which in gl.static_range(2):
        channel = gl.arange(0, buffers[which].shape[1], gl.SliceLayout(0, VECTORS))
        pointers = rows[:, None] + (which * buffers[0].shape[1] + channel)[None, :]
        async_load(buffers[which], pointers, valid[:, None])
