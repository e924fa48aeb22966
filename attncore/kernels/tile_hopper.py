"""Sliding tile attention for Hopper, in Gluon, for tiles that are a multiple of 128 tokens.

One warp only loads K and V, by TMA. Two warp groups take 64 queries each, and run a block's
softmax while the tensor cores multiply the previous block's weights with V.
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

from attncore.kernels.tile_walk import canvas_tokens, locate, run_start

BLOCK = 128
_KEYS, _ROWS, _STAGES = gl.constexpr(BLOCK), gl.constexpr(BLOCK // 2), gl.constexpr(3)


def descriptor(x: Tensor, tokens: int, block: int) -> Any:
    """Over [batch, heads, tokens, dim]. Whatever lies beyond `tokens` reads as zero."""
    batch, _, heads, dim = x.shape
    strides = [x.stride(0), x.stride(2), x.stride(1), 1]
    layout = gl.NVMMASharedLayout(swizzle_byte_width=128, element_bitwidth=16, rank=4)
    return TensorDescriptor(x, [batch, heads, tokens, dim], strides, [1, 1, block, dim], layout)


@gluon.jit
def attend_tiles(
    q_desc: tma.tensor_descriptor, k_desc: tma.tensor_descriptor, v_desc: tma.tensor_descriptor,
    out_desc: tma.tensor_descriptor, extents_ptr: gl.tensor, geometry: gl.tuple, group: gl.tensor,
    scale_log2: gl.tensor, DIM: gl.constexpr,
) -> None:  # fmt: skip
    request, head, row, _, first, run_keys, runs_at_t, runs = locate(geometry, extents_ptr, _KEYS)
    text_len = gl.to_tensor(geometry[6])
    tokens = gl.to_tensor(canvas_tokens(geometry))
    text_blocks = (text_len + _KEYS - 1) // _KEYS
    blocks = text_blocks + runs * (run_keys // _KEYS)
    # The last text block goes first, so that the loop over the others needs no mask.
    first_keys = (text_len + _KEYS - 1) % _KEYS + 1

    q = gl.allocate_shared_memory(q_desc.dtype, [2, 1, 1, _ROWS, DIM], q_desc.layout)
    k = gl.allocate_shared_memory(k_desc.dtype, [_STAGES, 1, 1, _KEYS, DIM], k_desc.layout)
    v = gl.allocate_shared_memory(v_desc.dtype, [_STAGES, 1, 1, _KEYS, DIM], v_desc.layout)
    # A ring is its buffers, the barriers that say "loaded", and those that say "used by both".
    k_ring = (k, _barriers(_STAGES, 1), _barriers(_STAGES, 2))
    v_ring = (v, _barriers(_STAGES, 1), _barriers(_STAGES, 2))
    q_ready = _barriers(2, 1)
    fence_async_shared()
    for half in gl.static_range(2):
        mbarrier.expect(q_ready.index(half), q_desc.block_type.nbytes)
        at = [request, head, row + half * _ROWS, 0]
        tma.async_copy_global_to_shared(q_desc, at, q_ready.index(half), q.index(half))

    memory = (q, q_ready, k_ring, v_ring, out_desc)
    work = (request, head, row, tokens + text_len, blocks, first_keys, scale_log2)
    window = (tokens, text_blocks, first, run_keys, runs_at_t, runs)
    gl.warp_specialize(
        [
            (_attend, (memory, work, 0, DIM)),
            (_attend, (memory, work, 1, DIM)),
            (_load, (k_desc, v_desc, k_ring, v_ring, request, head // group, geometry, window)),
        ],
        [4, 1],
        [240, 24],
    )


@gluon.jit
def _barriers(number: gl.constexpr, arrivals: gl.constexpr) -> gl.shared_memory_descriptor:
    barriers = gl.allocate_shared_memory(gl.int64, [number, 1], mbarrier.MBarrierLayout())
    for i in gl.static_range(number):
        mbarrier.init(barriers.index(i), count=arrivals)
    return barriers


@gluon.jit
def _load(
    k_desc: tma.tensor_descriptor, v_desc: tma.tensor_descriptor, k_ring: gl.tuple,
    v_ring: gl.tuple, request: gl.tensor, head: gl.tensor, geometry: gl.tuple, window: gl.tuple,
) -> None:  # fmt: skip
    tokens, text_blocks, first, run_keys, runs_at_t, runs = window
    for block in range(text_blocks):
        key = tokens + (text_blocks - 1 - block) * _KEYS
        _fill(k_desc, k_ring, block, request, head, key)
        _fill(v_desc, v_ring, block, request, head, key)
    filled = text_blocks
    for run in range(runs):
        start = run_start(geometry, first, run, runs_at_t)
        for at in range(start, start + run_keys, _KEYS):
            _fill(k_desc, k_ring, filled, request, head, at)
            _fill(v_desc, v_ring, filled, request, head, at)
            filled += 1


@gluon.jit
def _fill(
    desc: tma.tensor_descriptor,
    ring: gl.tuple,
    block: gl.tensor,
    request: gl.tensor,
    head: gl.tensor,
    key: gl.tensor,
) -> None:
    buffers, loaded, used = ring
    stage = block % _STAGES
    mbarrier.wait(used.index(stage), (block // _STAGES & 1) ^ 1)  # passes at once the first time
    mbarrier.expect(loaded.index(stage), desc.block_type.nbytes)
    at = [request, head, key, 0]
    tma.async_copy_global_to_shared(desc, at, loaded.index(stage), buffers.index(stage))


@gluon.jit
def _take(ring: gl.tuple, block: gl.tensor, DIM: gl.constexpr) -> gl.shared_memory_descriptor:
    mbarrier.wait(ring[1].index(block % _STAGES), block // _STAGES & 1)
    return ring[0].index(block % _STAGES).reshape([_KEYS, DIM])


@gluon.jit
def _release(ring: gl.tuple, block: gl.tensor) -> None:
    mbarrier.arrive(ring[2].index(block % _STAGES))


@gluon.jit
def _attend(
    memory: gl.tuple, work: gl.tuple, HALF: gl.constexpr, DIM: gl.constexpr,
) -> None:  # fmt: skip
    queries, q_ready, k_ring, v_ring, out_desc = memory
    request, head, row, valid, blocks, first_keys, scale_log2 = work
    SCORES: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, _KEYS, 16])
    OUT: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, DIM, 16])
    WEIGHTS: gl.constexpr = gl.DotOperandLayout(0, OUT, 2)
    PER_ROW: gl.constexpr = gl.SliceLayout(1, OUT)
    nothing = gl.zeros([_ROWS, _KEYS], gl.float32, SCORES)
    out = gl.zeros([_ROWS, DIM], gl.float32, OUT)
    mbarrier.wait(q_ready.index(HALF), 0)
    buffer = queries.index(HALF).reshape([_ROWS, DIM])
    q = buffer.load(gl.DotOperandLayout(0, SCORES, 2))

    k = _take(k_ring, 0, DIM).permute([1, 0])
    products = warpgroup_mma(q, k, nothing, use_acc=False)
    _release(k_ring, 0)
    seen = gl.arange(0, _KEYS, gl.SliceLayout(0, SCORES)) < first_keys
    products = gl.where(seen[None, :], products, -float("inf"))
    top = gl.max(products, 1) * scale_log2
    exact = gl.exp2(products * scale_log2 - top[:, None])
    total = gl.sum(exact, 1)
    weights = gl.convert_layout(exact.to(q.dtype), WEIGHTS)

    for block in range(1, blocks):
        k = _take(k_ring, block, DIM).permute([1, 0])
        v = _take(v_ring, block - 1, DIM)
        scoring = warpgroup_mma(q, k, nothing, use_acc=False, is_async=True)
        mixing = warpgroup_mma(weights, v, out, is_async=True)
        products = warpgroup_mma_wait(1, deps=[scoring])
        _release(k_ring, block)
        new_top = gl.maximum(top, gl.max(products, 1) * scale_log2)
        exact, shrink = gl.exp2(products * scale_log2 - new_top[:, None]), gl.exp2(top - new_top)
        top, total = new_top, total * shrink + gl.sum(exact, 1)
        # This passes at once, but as a branch it keeps ptxas from moving the next wait up.
        mbarrier.wait(q_ready.index(HALF), 0)
        out, weights, exact, total = warpgroup_mma_wait(0, deps=[mixing, weights, exact, total])
        _release(v_ring, block - 1)
        out *= gl.convert_layout(shrink, PER_ROW)[:, None]
        weights = gl.convert_layout(exact.to(q.dtype), WEIGHTS)
    out = warpgroup_mma(weights, _take(v_ring, blocks - 1, DIM), out)

    row += HALF * _ROWS
    is_valid = row + gl.arange(0, _ROWS, PER_ROW) < valid
    out *= gl.where(is_valid, 1 / gl.convert_layout(total, PER_ROW), 0.0)[:, None]
    buffer.store(out.to(q.dtype))  # the queries' buffer is free by now
    fence_async_shared()
    gl.thread_barrier()
    tma.async_copy_shared_to_global(out_desc, [request, head, row, 0], queries.index(HALF))
    tma.store_wait(0)
