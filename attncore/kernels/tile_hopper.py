"""Sliding tile attention for Hopper, in Gluon.

One warp only loads K and V, by TMA. Two warp groups take a piece of 64 queries each, and run a
block's softmax while the tensor cores multiply the previous block's weights with V. TMA always
loads whole blocks, so the scores of a short block are masked, and so are the stores of a short
piece. The descriptors end with the valid text, so its padding is never read.
"""

from typing import Any

from torch import Tensor
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import (
    fence_async_shared,
    mbarrier,
    tma,
    warpgroup_mma,
    warpgroup_mma_wait,
)
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

from attncore.kernels.hopper import (
    BLOCK_KEYS,
    GROUP_ROWS,
    STAGES,
    VECTORS,
    claim,
    make_barriers,
    pack,
    release,
    sync_threads,
    take,
    tma_load,
    unpack,
)
from attncore.kernels.tile_table import HOPPER_BLOCKS
from attncore.kernels.tile_walk import SIZES, count_blocks, key_block, locate, piece_rows


def launch(
    grid: tuple[int], tensors: tuple[Tensor, ...], valid: int, arguments: tuple[Any, ...]
) -> None:
    """`tensors` is Q, K, V and the output, and `arguments` are those that both kernels take."""
    q, k, v, out = tensors
    rows, _, keys = HOPPER_BLOCKS
    attend_tiles_gluon[grid](
        _descriptor(q, valid, rows), _descriptor(k, valid, keys), _descriptor(v, valid, keys),
        out, *out.stride()[:3], *arguments, num_warps=4,
    )  # fmt: skip


def _descriptor(x: Tensor, tokens: int, block: int) -> Any:
    """Over [batch, heads, tokens, dim]. Whatever lies beyond `tokens` reads as zero."""
    batch, _, heads, dim = x.shape
    strides = [x.stride(0), x.stride(2), x.stride(1), 1]
    layout = gl.NVMMASharedLayout(swizzle_byte_width=128, element_bitwidth=16, rank=4)
    return TensorDescriptor(x, [batch, heads, tokens, dim], strides, [1, 1, block, dim], layout)


@gluon.jit(do_not_specialize=SIZES)
def attend_tiles_gluon(
    q_desc: tma.tensor_descriptor, k_desc: tma.tensor_descriptor, v_desc: tma.tensor_descriptor,
    out_ptr: gl.tensor, request_stride: gl.tensor, token_stride: gl.tensor, head_stride: gl.tensor,
    table: gl.tuple, batch: gl.tensor, heads: gl.tensor, group: gl.tensor, programs: gl.tensor,
    tokens: gl.tensor, text_len: gl.tensor, text_slots: gl.tensor, scale_log2: gl.tensor,
    DIM: gl.constexpr,
) -> None:  # fmt: skip
    sizes = (batch, heads, programs, tokens, text_len, text_slots)
    request, head, queries, keys = locate(table, sizes, GROUP_ROWS, 2, BLOCK_KEYS)
    pieces = (piece_rows(queries, 0, GROUP_ROWS), piece_rows(queries, 1, GROUP_ROWS))

    q = gl.allocate_shared_memory(q_desc.dtype, [2, 1, 1, GROUP_ROWS, DIM], q_desc.layout)
    k = gl.allocate_shared_memory(k_desc.dtype, [STAGES, 1, 1, BLOCK_KEYS, DIM], k_desc.layout)
    v = gl.allocate_shared_memory(v_desc.dtype, [STAGES, 1, 1, BLOCK_KEYS, DIM], v_desc.layout)
    k_ring = (k, make_barriers(STAGES, 1), make_barriers(STAGES, 2))
    v_ring = (v, make_barriers(STAGES, 1), make_barriers(STAGES, 2))
    q_ready = make_barriers(2, 1)
    fence_async_shared()
    for half in gl.static_range(2):
        mbarrier.expect(q_ready.index(half), q_desc.block_type.nbytes)
        at = [request, head, pieces[half][0], 0]
        tma_load(q_desc, at, q_ready.index(half), q.index(half))

    memory = (q, q_ready, k_ring, v_ring)
    out_ptr += request.to(gl.int64) * request_stride + head.to(gl.int64) * head_stride
    output = (out_ptr, token_stride, tokens + text_len)
    gl.warp_specialize(
        [
            (_attend, (memory, keys, scale_log2, output, pieces[0], 0, DIM)),
            (_attend, (memory, keys, scale_log2, output, pieces[1], 1, DIM)),
            (_load, (k_desc, v_desc, k_ring, v_ring, request, head // group, keys)),
        ],
        [4, 1],
        [240, 24],
    )


@gluon.jit
def _load(
    k_desc: tma.tensor_descriptor, v_desc: tma.tensor_descriptor, k_ring: gl.tuple,
    v_ring: gl.tuple, request: gl.tensor, head: gl.tensor, keys: gl.tuple,
) -> None:  # fmt: skip
    _, blocks = count_blocks(keys, BLOCK_KEYS)
    for block in range(blocks):
        start, _length = key_block(keys, block, BLOCK_KEYS)
        _fill(k_desc, k_ring, block, request, head, start)
        _fill(v_desc, v_ring, block, request, head, start)


@gluon.jit
def _fill(
    desc: tma.tensor_descriptor,
    ring: gl.tuple,
    block: gl.tensor,
    request: gl.tensor,
    head: gl.tensor,
    key: gl.tensor,
) -> None:
    buffer, loaded = claim(ring, block)
    mbarrier.expect(loaded, desc.block_type.nbytes)
    tma_load(desc, [request, head, key, 0], loaded, buffer)


@gluon.jit
def _take(ring: gl.tuple, block: gl.tensor, DIM: gl.constexpr) -> gl.shared_memory_descriptor:
    return take(ring, block).reshape([BLOCK_KEYS, DIM])


@gluon.jit
def _attend(
    memory: gl.tuple, keys: gl.tuple, scale_log2: gl.tensor, output: gl.tuple, piece: gl.tuple,
    HALF: gl.constexpr, DIM: gl.constexpr,
) -> None:  # fmt: skip
    queries, q_ready, k_ring, v_ring = memory
    SCORES: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, BLOCK_KEYS, 16])
    OUT: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, DIM, 16])
    PER_ROW: gl.constexpr = gl.SliceLayout(1, OUT)
    short, blocks = count_blocks(keys, BLOCK_KEYS)
    _start, length = key_block(keys, 0, BLOCK_KEYS)
    mbarrier.wait(q_ready.index(HALF), 0)
    buffer = queries.index(HALF).reshape([GROUP_ROWS, DIM])
    q = buffer.load(gl.DotOperandLayout(0, SCORES, 2))

    k = _take(k_ring, 0, DIM).permute([1, 0])
    products = warpgroup_mma(
        q, k, gl.zeros([GROUP_ROWS, BLOCK_KEYS], gl.float32, SCORES), use_acc=False
    )
    release(k_ring, 0)
    products = _mask(products, length)
    top = gl.max(products, 1) * scale_log2
    exact = gl.exp2(products * scale_log2 - top[:, None])
    out = gl.zeros([GROUP_ROWS, DIM], gl.float32, OUT)
    state = (top, gl.sum(exact, 1), pack(exact.to(q.dtype)), out)

    for block in range(1, short):
        state = _step(memory, keys, scale_log2, q, state, block, HALF, DIM, True)
    for block in range(gl.maximum(short, 1), blocks):
        state = _step(memory, keys, scale_log2, q, state, block, HALF, DIM, False)
    top, total, pairs, out = state
    out = warpgroup_mma(unpack(pairs, q, OUT), _take(v_ring, blocks - 1, DIM), out)
    out *= gl.convert_layout(1 / total, PER_ROW)[:, None]
    _store(out.to(q.dtype), buffer, output, piece, DIM)  # the queries' buffer is free by now


@gluon.jit
def _step(
    memory: gl.tuple, keys: gl.tuple, scale_log2: gl.tensor, q: gl.tensor, state: gl.tuple,
    block: gl.tensor, HALF: gl.constexpr, DIM: gl.constexpr, MASKED: gl.constexpr,
) -> gl.tuple:  # fmt: skip
    """Turns this block's keys into weights, and adds the previous block's values to the output."""
    _, q_ready, k_ring, v_ring = memory
    top, total, pairs, out = state
    SCORES: gl.constexpr = pairs.type.layout
    OUT: gl.constexpr = out.type.layout
    weights = unpack(pairs, q, OUT)
    if MASKED:
        _start, length = key_block(keys, block, BLOCK_KEYS)
    k = _take(k_ring, block, DIM).permute([1, 0])
    v = _take(v_ring, block - 1, DIM)
    nothing = gl.zeros([GROUP_ROWS, BLOCK_KEYS], gl.float32, SCORES)
    scoring = warpgroup_mma(q, k, nothing, use_acc=False, is_async=True)
    mixing = warpgroup_mma(weights, v, out, is_async=True)
    products = warpgroup_mma_wait(1, deps=[scoring])
    release(k_ring, block)
    if MASKED:
        products = _mask(products, length)
    new_top = gl.maximum(top, gl.max(products, 1) * scale_log2)
    exact, factor = gl.exp2(products * scale_log2 - new_top[:, None]), gl.exp2(top - new_top)
    total = total * factor + gl.sum(exact, 1)
    # This passes at once, but as a branch it keeps ptxas from moving the next wait up.
    mbarrier.wait(q_ready.index(HALF), 0)
    out, weights, exact, total = warpgroup_mma_wait(0, deps=[mixing, weights, exact, total])
    release(v_ring, block - 1)
    out *= gl.convert_layout(factor, gl.SliceLayout(1, OUT))[:, None]
    return new_top, total, pack(exact.to(q.dtype)), out


@gluon.jit
def _mask(products: gl.tensor, length: gl.tensor) -> gl.tensor:
    seen = gl.arange(0, BLOCK_KEYS, gl.SliceLayout(0, products.type.layout)) < length
    return gl.where(seen[None, :], products, -float("inf"))


@gluon.jit
def _store(
    out: gl.tensor, buffer: gl.shared_memory_descriptor, output: gl.tuple, piece: gl.tuple,
    DIM: gl.constexpr,
) -> None:  # fmt: skip
    """Through shared memory, so that each thread writes 16 bytes at a time."""
    out_ptr, token_stride, valid = output
    row, stop = piece
    buffer.store(out)
    sync_threads()
    rows = (row + gl.arange(0, GROUP_ROWS, gl.SliceLayout(1, VECTORS)))[:, None]
    channels = gl.arange(0, DIM, gl.SliceLayout(0, VECTORS))[None, :]
    vectors = gl.where(rows < valid, buffer.load(VECTORS), 0.0)
    gl.store(out_ptr + rows.to(gl.int64) * token_stride + channels, vectors, rows < stop)
