"""The order in which sliding tile attention takes a video's tokens."""

from collections.abc import Sequence

import torch
from torch import Tensor

from attncore.kernels.tile_table import triple


def tile_order(
    canvas: Sequence[int], tile: Sequence[int], *, device: torch.device | str | None = None
) -> Tensor:
    """The int64 indices that take a canvas's tokens from row-major order into tile order.

    `x[:, order]` is what `sliding_tile_attention` takes, and `out[:, order.argsort()]` is row-major
    again. `canvas` and `tile` are (t, h, w) in tokens, and the tile need not divide the canvas.
    """
    canvas, tile = triple("canvas", canvas), triple("tile", tile)
    t, h, w = (
        torch.arange(size, device=device) // step for size, step in zip(canvas, tile, strict=True)
    )
    tile_rank = (t[:, None, None] * canvas[1] + h[:, None]) * canvas[2] + w
    return tile_rank.flatten().argsort(stable=True)
