"""Sliding tile attention: each tile of a video sees a box of tiles around it, and the text."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from attncore.cases.masks.mask import Ints, Ranges, Sizes

Triple = tuple[int, int, int]


@dataclass(frozen=True)
class Tiling(Ranges):
    """How a canvas is cut into tiles, and how many of them a query tile sees.

    Where the tile does not divide the canvas, the last tile on that axis is short.
    """

    canvas: Triple
    tile: Triple
    window: Triple

    @property
    def grid(self) -> Triple:
        """The tiles along each axis."""
        t, h, w = (-(-size // step) for size, step in zip(self.canvas, self.tile, strict=True))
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
        """The tokens in a whole tile."""
        return math.prod(self.tile)

    @property
    def divides(self) -> bool:
        return self.tokens == math.prod(self.grid) * self.tile_tokens

    @cached_property
    def starts(self) -> Ints:
        """The first token of each tile, and then the end of the last."""
        t, h, w = (
            np.minimum(size - np.arange(0, size, step), step)
            for size, step in zip(self.canvas, self.tile, strict=True)
        )
        return np.concatenate([[0], np.cumsum(t[:, None, None] * h[:, None] * w)])

    def raster_order(self) -> Ints:
        """For each token in tile order, its index in the canvas's own row-major order."""
        position = np.unravel_index(np.arange(self.tokens), self.canvas)
        of_tile = tuple(x // step for x, step in zip(position, self.tile, strict=True))
        return np.argsort(np.ravel_multi_index(of_tile, self.grid), kind="stable")

    def spans(self, rows: Ints, queries: Ints, keys: Ints) -> tuple[Ints, Ints]:
        """One range for each run of tiles along w, then one for the text."""
        grid, extent = self.grid, self.extent
        tile = np.searchsorted(self.starts, np.clip(rows, 0, self.tokens - 1), side="right") - 1
        t, h, w = (
            self._first_seen(axis, x)[..., None]
            for axis, x in enumerate(np.unravel_index(tile, grid))
        )
        dt, dh = np.divmod(np.arange(extent[0] * extent[1]), extent[1])
        first = ((t + dt) * grid[1] + h + dh) * grid[2] + w
        image = (rows < self.tokens)[..., None]  # a text query has one range: everything valid
        start = np.concatenate([self.starts[first], np.full_like(t, self.tokens)], axis=-1) * image
        stop = np.concatenate([self.starts[first + extent[2]] * image, keys[..., None]], axis=-1)
        return start, stop

    def total_pairs(self, sizes: Sizes, heads: int) -> int:
        """What `spans` adds up to, counted axis by axis, since there can be millions of tiles."""
        image, keys = 1, int(sizes.keys[0])
        for axis, (size, step) in enumerate(zip(self.canvas, self.tile, strict=True)):
            edges = np.minimum(np.arange(0, size + step, step), size)
            first = self._first_seen(axis, np.arange(self.grid[axis]))
            image *= int(np.diff(edges) @ (edges[first + self.extent[axis]] - edges[first]))
        text = keys - self.tokens
        return heads * sizes.copies * (image + text * (self.tokens + keys))

    def _first_seen(self, axis: int, tiles: Ints) -> Ints:
        """Where the window of each tile starts on an axis. At a border it shifts inwards."""
        return np.clip(tiles - self.window[axis] // 2, 0, self.grid[axis] - self.extent[axis])

    def row_runs(self, queries: int) -> Ints:
        return np.union1d(self.starts, [queries])

    def edges(self, keys: int) -> list[int]:
        return [int(self.starts[1]), int(self.starts[-2]), self.tokens]
