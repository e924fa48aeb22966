"""`sliding_tile_attention`: its arguments, and the choice between its two kernels."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
import triton
from torch import Tensor

from attncore.kernels import tile_triton
from attncore.kernels.arguments import LOG2_E, check_qkv, gpu_of, refuse_gradients, require

Triple = tuple[int, ...]
_GLUON_RUN_WITH = "3.6."  # Gluon is experimental, and changes from one release to the next


def sliding_tile_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    canvas: Sequence[int],
    tile: Sequence[int],
    window: Sequence[int] | Sequence[Sequence[int]],
    text_len: int | None = None,
    scale: float | None = None,
) -> Tensor:
    """Attention in which each tile of a video sees a box of tiles around it, and the text.

    q, k and v are [batch, tokens, heads, dim], with any strides but the last; k and v may have
    fewer heads. The canvas's tokens come tile by tile, row-major between and inside tiles. Text
    slots follow, of which the first `text_len` (by default all) are valid: those see everything
    valid, and the others are never read and give zeros.

    `canvas` and `tile` are (t, h, w) in tokens. `window` is (t, h, w) in tiles, or one such for
    each query head. A window shifts at the borders, and an even size acts as the next odd one.
    """
    refuse_gradients(q, k, v)
    require(q.ndim == k.ndim == 4, f"q and k must be [batch, tokens, heads, dim]: {_shapes(q, k)}")
    check_qkv(q, k, v)
    require(q.shape[:2] == k.shape[:2], f"batch and tokens must be the same: {_shapes(q, k)}")
    batch, tokens, heads, dim = q.shape
    grid, size, extents = _tiling(canvas, tile, window, heads)
    slots = tokens - math.prod(canvas)
    require(slots >= 0, f"the canvas {list(canvas)} has more than q's {tokens:,} tokens")
    text_len = slots if text_len is None else text_len
    in_range = isinstance(text_len, int) and 0 <= text_len <= slots
    require(in_range, f"text_len must be an int from 0 to the {slots} text slots, not {text_len!r}")
    require(scale is None or scale > 0, f"scale must be above 0, not {scale}")

    out = torch.empty_like(q)
    geometry = (batch, heads, *grid, size, text_len, slots)
    shared = (_on_device(extents, q.device), geometry, heads // k.shape[2])
    scale_log2 = LOG2_E * (scale or dim**-0.5)

    def programs(rows: int) -> tuple[int]:
        blocks = math.prod(grid) * triton.cdiv(size, rows) + triton.cdiv(slots, rows)
        return (batch * heads * blocks,)

    with torch.cuda.device(q.get_device()):
        if batch and _suits_hopper((q, k, v, out), size):
            from attncore.kernels.tile_hopper import BLOCK, attend_tiles, descriptor

            valid = tokens - slots + text_len
            blocks = ((q, valid, BLOCK // 2), (k, valid, BLOCK), (v, valid, BLOCK))
            descriptors = [descriptor(*x) for x in (*blocks, (out, tokens, BLOCK // 2))]
            attend_tiles[programs(BLOCK)](*descriptors, *shared, scale_log2, dim, num_warps=4)
        else:
            rows, keys, warps, stages = _blocks(size, dim, q.device)
            tile_triton.attend_tiles[programs(rows)](
                q, k, v, out, *shared, scale_log2, *(x.stride()[:3] for x in (q, k, v, out)),
                dim, rows, keys, size % keys != 0, num_warps=warps, num_stages=stages,
            )  # fmt: skip
    return out


def _tiling(
    canvas: Sequence[int], tile: Sequence[int], window: Any, heads: int
) -> tuple[Triple, int, tuple[Triple, ...]]:
    """Tiles along each axis, tokens in a tile, and how many tiles each head sees on each axis."""
    canvas, tile = _triple("canvas", canvas), _triple("tile", tile)
    divides = all(n % step == 0 for n, step in zip(canvas, tile, strict=True))
    require(divides, f"the tile {list(tile)} does not divide the canvas {list(canvas)}")
    per_head = isinstance(window, Sequence) and len(window) and isinstance(window[0], Sequence)
    windows = [_triple("window", each) for each in (window if per_head else [window])]
    require(not per_head or len(windows) == heads, f"{len(windows)} windows for {heads} heads")
    grid, size = [n // step for n, step in zip(canvas, tile, strict=True)], math.prod(tile)
    extents = [[min(n, k // 2 * 2 + 1) for n, k in zip(grid, w, strict=True)] for w in windows]
    for axis in (2, 1, 0):  # tiles along an inner axis that all heads see whole act as one tile
        if any(extent[axis] < grid[axis] for extent in extents):
            break
        size, grid[axis] = size * grid[axis], 1
    merged = tuple(tuple(map(min, extent, grid)) for extent in extents)
    return tuple(grid), size, merged if per_head else merged * heads


def _triple(name: str, value: object) -> Triple:
    sizes = tuple(value) if isinstance(value, Sequence) else ()
    valid = len(sizes) == 3 and all(isinstance(n, int) and n > 0 for n in sizes)
    require(valid, f"{name} must be three ints above 0 (t, h, w), not {value!r}")
    return sizes


@cache  # never evicted, since a CUDA graph may hold the address
def _on_device(extents: tuple[Triple, ...], device: torch.device) -> Tensor:
    return torch.tensor(extents, dtype=torch.int32, device=device)


def _suits_hopper(tensors: tuple[Tensor, ...], tile_tokens: int) -> bool:
    q = tensors[0]
    aligned = all(
        x.data_ptr() % 16 == 0 and all(step and step % 8 == 0 for step in x.stride()[:3])
        for x in tensors
    )
    hopper = gpu_of(q.device).major == 9 and triton.__version__.startswith(_GLUON_RUN_WITH)
    return hopper and aligned and tile_tokens % 128 == 0 and q.shape[3] <= 128


def _blocks(tile_tokens: int, dim: int, device: torch.device) -> tuple[int, int, int, int]:
    """Queries in a program, keys in a step, warps and stages."""
    shared_kib = gpu_of(device).shared_bytes // 1024
    if tile_tokens % 128 == 0 and dim == 128 and shared_kib >= 227:
        return 128, 128, 8, 3
    roomy = shared_kib >= 160
    sizes = (128, 64, 32, 16) if dim <= 128 else (64, 32, 16)
    # The largest block that wastes at most a quarter of its rows on the tile's tail.
    rows = next((n for n in sizes if 3 * n * triton.cdiv(tile_tokens, n) <= 4 * tile_tokens), 16)
    keys = 64 if dim == 64 or (roomy and dim == 128) else 32
    return rows, keys, 8 if rows * dim == 128 * 128 else 4, 3 if roomy or dim < 256 else 2


def _shapes(q: Tensor, k: Tensor) -> str:
    return f"q is {list(q.shape)} and k is {list(k.shape)}"
