"""Sliding tile attention: each tile of a video sees a box of tiles around it, and the text."""

import math
from dataclasses import dataclass

import numpy as np

from attncore.cases.masks.band import Ints

Triple = tuple[int, int, int]


@dataclass(frozen=True)
class Tiling:
    """How a canvas is cut into tiles, and how many of them a query tile sees.

    It has the methods of a `Band` that `attncore.cases.spans` calls.
    """

    canvas: Triple
    tile: Triple
    window: Triple

    @property
    def grid(self) -> Triple:
        """The tiles along each axis."""
        t, h, w = (size // step for size, step in zip(self.canvas, self.tile, strict=True))
        return t, h, w

    @property
    def extent(self) -> Triple:
        """The tiles seen along each axis: an even window acts as the next odd one."""
        t, h, w = (min(n, k // 2 * 2 + 1) for n, k in zip(self.grid, self.window, strict=True))
        return t, h, w

    @property
    def tokens(self) -> int:
        return math.prod(self.canvas)

    @property
    def tile_tokens(self) -> int:
        return math.prod(self.tile)

    def spans(self, rows: Ints, queries: Ints, keys: Ints) -> tuple[Ints, Ints]:
        """One range for each run of tiles along w, then one for the text."""
        grid, extent, size = self.grid, self.extent, self.tile_tokens
        position = np.unravel_index(np.clip(rows, 0, self.tokens - 1) // size, grid)
        t, h, w = (
            np.clip(x - k // 2, 0, n - e)[..., None]
            for x, k, n, e in zip(position, self.window, grid, extent, strict=True)
        )
        dt, dh = np.divmod(np.arange(extent[0] * extent[1]), extent[1])
        first = (((t + dt) * grid[1] + h + dh) * grid[2] + w) * size
        image = (rows < self.tokens)[..., None]  # a text query has one range: everything valid
        start = np.concatenate([first, np.full_like(t, self.tokens)], axis=-1) * image
        stop = np.concatenate([(first + extent[2] * size) * image, keys[..., None]], axis=-1)
        return start, stop

    def row_runs(self, queries: int) -> Ints:
        return np.union1d(np.arange(0, self.tokens + 1, self.tile_tokens), [queries])

    def edges(self, keys: int) -> list[int]:
        return [self.tile_tokens, self.tokens - self.tile_tokens, self.tokens]
