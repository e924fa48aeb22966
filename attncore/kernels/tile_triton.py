"""Sliding tile attention for any GPU and strides."""

import triton
import triton.language as tl

from attncore.kernels.tile_walk import SIZES, count_blocks, key_block, locate, piece_rows


@triton.jit(do_not_specialize=SIZES)
def attend_tiles_triton(
    q_ptr: tl.tensor, k_ptr: tl.tensor, v_ptr: tl.tensor, out_ptr: tl.tensor,
    q_strides: tl.tuple, k_strides: tl.tuple, v_strides: tl.tuple, out_strides: tl.tuple,
    table: tl.tuple, batch: tl.tensor, heads: tl.tensor, group: tl.tensor, programs: tl.tensor,
    tokens: tl.tensor, text_len: tl.tensor, text_slots: tl.tensor, scale_log2: tl.tensor,
    DIM: tl.constexpr, ROWS: tl.constexpr, KEYS: tl.constexpr,
) -> None:  # fmt: skip
    sizes = (batch, heads, programs, tokens, text_len, text_slots)
    request, head, queries, keys = locate(table, sizes, ROWS, 1, KEYS)
    row, stop = piece_rows(queries, 0, ROWS)
    valid, rows = tokens + text_len, row + tl.arange(0, ROWS)
    q_ptrs = _vectors(q_ptr, q_strides, request, head, rows, DIM)
    q = tl.load(q_ptrs, (rows < tl.minimum(stop, valid))[:, None], 0.0)
    k_ptrs = _vectors(k_ptr, k_strides, request, head // group, tl.arange(0, KEYS), DIM)
    v_ptrs = _vectors(v_ptr, v_strides, request, head // group, tl.arange(0, KEYS), DIM)

    top = tl.full([ROWS], -float("inf"), tl.float32)
    total = tl.zeros([ROWS], tl.float32)
    out = tl.zeros([ROWS, DIM], tl.float32)
    short, blocks = count_blocks(keys, KEYS)
    # A block is looked up a step early, or the lookup would take one of the pipeline's stages.
    start, length = key_block(keys, 0, KEYS)
    for block in range(short):
        key = start.to(tl.int64)
        top, total, out = _attend_block(
            q, k_ptrs + key * k_strides[1], v_ptrs + key * v_strides[1], length,
            top, total, out, scale_log2, KEYS, True,
        )  # fmt: skip
        start, length = key_block(keys, block + 1, KEYS)
    start, length = key_block(keys, short, KEYS)
    for block in range(short, blocks):
        key = start.to(tl.int64)
        top, total, out = _attend_block(
            q, k_ptrs + key * k_strides[1], v_ptrs + key * v_strides[1], length,
            top, total, out, scale_log2, KEYS, False,
        )  # fmt: skip
        start, length = key_block(keys, block + 1, KEYS)
    out = tl.where((rows < valid)[:, None], out * (1 / total)[:, None], 0.0)
    tl.store(_vectors(out_ptr, out_strides, request, head, rows, DIM), out, (rows < stop)[:, None])


@triton.jit
def _attend_block(
    q: tl.tensor, k_ptrs: tl.tensor, v_ptrs: tl.tensor, length: tl.tensor, top: tl.tensor,
    total: tl.tensor, out: tl.tensor, scale_log2: tl.tensor, KEYS: tl.constexpr,
    MASKED: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    if MASKED:
        seen = tl.arange(0, KEYS) < length
        k, v = tl.load(k_ptrs, seen[:, None], 0.0), tl.load(v_ptrs, seen[:, None], 0.0)
        products = tl.where(seen[None, :], tl.dot(q, tl.trans(k)), -float("inf"))
    else:
        k, v = tl.load(k_ptrs), tl.load(v_ptrs)
        products = tl.dot(q, tl.trans(k))
    new_top = tl.maximum(top, tl.max(products, 1) * scale_log2)
    weights, shrink = tl.exp2(products * scale_log2 - new_top[:, None]), tl.exp2(top - new_top)
    out = tl.dot(weights.to(v.dtype), v, out * shrink[:, None])
    return new_top, total * shrink + tl.sum(weights, 1), out


@triton.jit
def _vectors(
    ptr: tl.tensor,
    strides: tl.tuple,
    request: tl.tensor,
    head: tl.tensor,
    tokens: tl.tensor,
    DIM: tl.constexpr,
) -> tl.tensor:
    ptr += request.to(tl.int64) * strides[0] + head.to(tl.int64) * strides[2]
    return ptr + tokens.to(tl.int64)[:, None] * strides[1] + tl.arange(0, DIM)[None, :]
