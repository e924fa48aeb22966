"""`sliding_tile_attention`: its arguments, and the choice between its two kernels."""

import math
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import torch
import triton
from torch import Tensor

from attncore.kernels.arguments import LOG2_E, check_qkv, gpu_of, refuse_gradients, require
from attncore.kernels.fallback import try_gluon
from attncore.kernels.tile_table import (
    HOPPER_BLOCKS,
    Blocks,
    Tiling,
    build_table,
    head_windows,
    triple,
    useful_share,
)
from attncore.kernels.tile_triton import attend_tiles_triton

# On small tiles most of the Gluon kernel's large blocks would be masked.
_LEAST_USEFUL_SHARE = 0.5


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
    fewer heads. The canvas's tokens come tile by tile, row-major between and inside tiles, as
    `tile_order` gives them. Text slots follow, of which the first `text_len` (by default all) are
    valid: those see everything valid, and the others are never read and give zeros.

    `canvas` and `tile` are (t, h, w) in tokens. Where the tile does not divide the canvas, the last
    tile on that axis is short, with no padding. `window` is (t, h, w) in tiles, or one such for
    each query head. A window shifts at the borders, and an even size acts as the next odd one.

    The first call with a canvas, tile and window copies a table to the GPU, so make one before
    capturing a CUDA graph.
    """
    refuse_gradients(q, k, v)
    require(q.ndim == k.ndim == 4, f"q and k must be [batch, tokens, heads, dim]: {_shapes(q, k)}")
    check_qkv(q, k, v)
    require(q.shape[:2] == k.shape[:2], f"batch and tokens must be the same: {_shapes(q, k)}")
    batch, tokens, heads, dim = q.shape
    tiling, head_extents = _tiling(canvas, tile, window, heads)
    slots = tokens - math.prod(canvas)
    require(slots >= 0, f"the canvas {list(canvas)} has more than q's {tokens:,} tokens")
    text_len = slots if text_len is None else text_len
    in_range = isinstance(text_len, int) and 0 <= text_len <= slots
    require(in_range, f"text_len must be an int from 0 to the {slots} text slots, not {text_len!r}")
    require(scale is None or scale > 0, f"scale must be above 0, not {scale}")

    out = torch.empty_like(q)
    if not batch:
        return out
    tensors = (q, k, v, out)

    def plan(blocks: Blocks) -> tuple[tuple[int], tuple[Any, ...]]:
        """The grid, and the arguments that both kernels take."""
        programs, key_blocks = build_table(tiling, blocks, q.device)
        table = (_on_device(head_extents, q.device), programs, key_blocks)
        on_canvas, on_text = programs.shape[1], triton.cdiv(slots, blocks.rows * blocks.pieces)
        sizes = (batch, heads, heads // k.shape[2], on_canvas, tokens - slots, text_len, slots)
        scale_log2 = LOG2_E * (scale or dim**-0.5)
        return (batch * heads * (on_canvas + on_text),), (table, *sizes, scale_log2, dim)

    with torch.cuda.device(q.get_device()):
        if _suits_hopper(tensors, tiling):
            grid, arguments = plan(HOPPER_BLOCKS)
            launch = partial(_launch_gluon, grid, tensors, tokens - slots + text_len, arguments)
            if try_gluon("sliding_tile_attention", launch) is not None:
                return out
        blocks, warps, stages = _settings(tiling, dim, q.device)
        grid, arguments = plan(blocks)
        attend_tiles_triton[grid](
            *tensors, *(x.stride()[:3] for x in tensors), *arguments, blocks.rows, blocks.keys,
            num_warps=warps, num_stages=stages,
        )  # fmt: skip
    return out


def _tiling(
    canvas: Sequence[int], tile: Sequence[int], window: Any, heads: int
) -> tuple[Tiling, tuple[int, ...]]:
    """The tiling, and which of its extents each head has."""
    canvas, tile = triple("canvas", canvas), triple("tile", tile)
    windows = head_windows(window, heads)
    grid = [math.ceil(size / step) for size, step in zip(canvas, tile, strict=True)]
    extents = {
        window: tuple(min(n, k // 2 * 2 + 1) for n, k in zip(grid, window, strict=True))
        for window in set(windows)
    }
    # Layers that deal the same windows out to their heads in different ways share one table.
    tiling = Tiling(canvas, tile, tuple(sorted(set(extents.values()))))
    return tiling, tuple(tiling.extents.index(extents[window]) for window in windows)


@cache  # never evicted, since a CUDA graph may hold the address
def _on_device(numbers: tuple[int, ...], device: torch.device) -> Tensor:
    return torch.tensor(numbers, dtype=torch.int32, device=device)


def _suits_hopper(tensors: tuple[Tensor, ...], tiling: Tiling) -> bool:
    q = tensors[0]
    if gpu_of(q.device).major != 9 or q.shape[3] > 128:
        return False
    aligned = all(
        x.data_ptr() % 16 == 0 and all(step and step % 8 == 0 for step in x.stride()[:3])
        for x in tensors
    )
    return aligned and useful_share(tiling, HOPPER_BLOCKS) >= _LEAST_USEFUL_SHARE


def _launch_gluon(
    grid: tuple[int], tensors: tuple[Tensor, ...], valid: int, arguments: tuple[Any, ...]
) -> Tensor:
    from attncore.kernels.tile_hopper import launch

    launch(grid, tensors, valid, arguments)
    return tensors[3]


def _settings(tiling: Tiling, dim: int, device: torch.device) -> tuple[Blocks, int, int]:
    """The plain kernel's blocks, warps and stages."""
    sizes = (128, 64, 32) if dim <= 128 else (64, 32)
    # The largest piece that wastes at most a quarter of its rows.
    rows = next((n for n in sizes if useful_share(tiling, Blocks(n, 1, 1)) >= 0.75), 16)
    shared_kib = gpu_of(device).shared_bytes // 1024
    if rows == dim == 128 and shared_kib >= 227:
        return Blocks(128, 1, 128), 8, 3
    roomy = shared_kib >= 160
    keys = 64 if dim == 64 or (roomy and dim == 128) else 32
    warps = 8 if rows * dim == 128 * 128 else 4
    return Blocks(rows, 1, keys), warps, 3 if roomy or dim < 256 else 2


def _shapes(q: Tensor, k: Tensor) -> str:
    return f"q is {list(q.shape)} and k is {list(k.shape)}"
