"""Sliding tile attention for any GPU, tile size and strides."""

import triton
import triton.language as tl

from attncore.kernels.tile_walk import canvas_tokens, locate, run_start


@triton.jit
def attend_tiles(
    q_ptr: tl.tensor, k_ptr: tl.tensor, v_ptr: tl.tensor, out_ptr: tl.tensor,
    extents_ptr: tl.tensor, geometry: tl.tuple, group: tl.tensor, scale_log2: tl.tensor,
    q_strides: tl.tuple, k_strides: tl.tuple, v_strides: tl.tuple, out_strides: tl.tuple,
    DIM: tl.constexpr, ROWS: tl.constexpr, KEYS: tl.constexpr, RAGGED_RUNS: tl.constexpr,
) -> None:  # fmt: skip
    request, head, row, stop, first, run_keys, runs_at_t, runs = locate(geometry, extents_ptr, ROWS)
    tokens = canvas_tokens(geometry)
    valid, rows = tokens + geometry[6], row + tl.arange(0, ROWS)
    q_ptrs = _vectors(q_ptr, q_strides, request, head, rows, DIM)
    q = tl.load(q_ptrs, (rows < tl.minimum(stop, valid))[:, None], 0.0)
    k_ptrs = _vectors(k_ptr, k_strides, request, head // group, tl.arange(0, KEYS), DIM)
    v_ptrs = _vectors(v_ptr, v_strides, request, head // group, tl.arange(0, KEYS), DIM)

    top = tl.full([ROWS], -float("inf"), tl.float32)
    total = tl.zeros([ROWS], tl.float32)
    out = tl.zeros([ROWS, DIM], tl.float32)
    per_run = (run_keys + KEYS - 1) // KEYS
    for block in range(runs * per_run):
        offset = block % per_run * KEYS
        key = (run_start(geometry, first, block // per_run, runs_at_t) + offset).to(tl.int64)
        top, total, out = _attend_block(
            q, k_ptrs + key * k_strides[1], v_ptrs + key * v_strides[1], run_keys - offset,
            top, total, out, scale_log2, KEYS, RAGGED_RUNS,
        )  # fmt: skip
    for offset in tl.range(0, geometry[6], KEYS, num_stages=1):
        key = tl.cast(tokens + offset, tl.int64)
        top, total, out = _attend_block(
            q, k_ptrs + key * k_strides[1], v_ptrs + key * v_strides[1], geometry[6] - offset,
            top, total, out, scale_log2, KEYS, True,
        )  # fmt: skip
    out = tl.where((rows < valid)[:, None], out * (1 / total)[:, None], 0.0)
    tl.store(_vectors(out_ptr, out_strides, request, head, rows, DIM), out, (rows < stop)[:, None])


@triton.jit
def _attend_block(
    q: tl.tensor, k_ptrs: tl.tensor, v_ptrs: tl.tensor, keys_left: tl.tensor, top: tl.tensor,
    total: tl.tensor, out: tl.tensor, scale_log2: tl.tensor, KEYS: tl.constexpr,
    MASKED: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    if MASKED:
        seen = tl.arange(0, KEYS) < keys_left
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
