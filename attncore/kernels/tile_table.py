"""The table that shares sliding tile attention out among programs. The host builds it once.

A program takes a few pieces of queries that all see the same window, and walks that window's
blocks of keys. Neighbouring tiles with the same window are joined before they are cut into pieces,
and so are neighbouring runs of keys, so that few pieces and blocks are short. The text is not in
the table, since its length changes with every prompt. `tile_walk.py` reads the table on the GPU.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from attncore.kernels.arguments import require

Triple = tuple[int, ...]
Ints = NDArray[np.int64]


@dataclass(frozen=True)
class Tiling:
    canvas: Triple
    tile: Triple
    extents: tuple[Triple, ...]  # each window that some head has, as the tiles seen along each axis


def triple(name: str, value: object) -> Triple:
    sizes = tuple(value) if isinstance(value, Sequence) else ()
    # Not `require`: torch.compile cannot format the sizes of a canvas that varies.
    if len(sizes) != 3 or not all(isinstance(n, int) and n > 0 for n in sizes):
        raise ValueError(f"{name} must be three ints above 0 (t, h, w), not {value!r}")
    return sizes


def head_windows(window: Any, heads: int) -> list[Triple]:
    """Each head's window, given one for all or one for each."""
    per_head = isinstance(window, Sequence) and len(window) and isinstance(window[0], Sequence)
    if not per_head:
        return [triple("window", window)] * heads
    windows = [triple("window", each) for each in window]
    require(len(windows) == heads, f"{len(windows)} windows for {heads} heads")
    return windows


class Blocks(NamedTuple):
    rows: int  # queries in a piece
    pieces: int  # pieces in a program
    keys: int  # keys in a block


HOPPER_BLOCKS = Blocks(rows=64, pieces=2, keys=128)  # a piece for each warp group


class Ranges(NamedTuple):
    """Ranges of tokens, in the order of the windows that they belong to."""

    window: Ints
    start: Ints
    stop: Ints

    def cut(self, size: int) -> "Ranges":
        """Into parts of `size` tokens, of which each range's last may be short."""
        parts = -((self.start - self.stop) // size)
        window, start, stop = (np.repeat(column, parts) for column in self)
        start = start + size * _ranks(parts)
        return Ranges(window, start, np.minimum(start + size, stop))


@cache  # never evicted, since a CUDA graph may hold the addresses
def build_table(tiling: Tiling, blocks: Blocks, device: torch.device) -> tuple[Tensor, Tensor]:
    """The programs, as [extents, programs, fields], and the blocks of keys, as [blocks, 2].

    A block is its first key and its number of keys. The whole canvas's blocks come first, for the
    text's queries. A program is its window's first block, its number of blocks, how many of those
    are short (they come first), and then each piece's first row and the row after its last.
    """
    canvas = Ranges(*np.array([[0], [0], [math.prod(tiling.canvas)]]))
    key_blocks, programs = [_key_blocks(canvas, blocks.keys)[0]], []
    for extent in tiling.extents:
        queries, keys = _runs(tiling, extent)
        listed, windows = _key_blocks(keys, blocks.keys)
        windows[:, 0] += sum(map(len, key_blocks))
        key_blocks.append(listed)
        programs.append(_programs(queries, windows, blocks))

    # Every head gets as many programs. A spare one has no queries, and takes one block of keys.
    table = np.zeros((len(programs), max(map(len, programs)), programs[0].shape[1]), np.int64)
    table[:, :, 1:3] = 1
    for padded, used in zip(table, programs, strict=True):
        padded[: len(used)] = used
    return (
        torch.tensor(table, dtype=torch.int32, device=device),
        torch.tensor(np.concatenate(key_blocks), dtype=torch.int32, device=device),
    )


@lru_cache(maxsize=1024)
def useful_share(tiling: Tiling, blocks: Blocks) -> float:
    """Of the scores that programs of this shape compute on the canvas, those inside a window."""
    useful = computed = 0.0
    for extent in tiling.extents:
        queries, keys = _runs(tiling, extent)
        rows, columns = (np.bincount(x.window, x.stop - x.start) for x in (queries, keys))
        pieces = np.bincount(queries.window, np.ceil((queries.stop - queries.start) / blocks.rows))
        steps = np.bincount(keys.window, np.ceil((keys.stop - keys.start) / blocks.keys))
        useful += float(rows @ columns)
        computed += float(np.ceil(pieces / blocks.pieces) @ steps) * math.prod(blocks)
    return useful / computed


def _runs(tiling: Tiling, extent: Triple) -> tuple[Ranges, Ranges]:
    """For each place that the window takes, the runs of queries that see it, and of its keys."""
    t, h, w = (
        np.minimum(size - np.arange(0, size, step), step)
        for size, step in zip(tiling.canvas, tiling.tile, strict=True)
    )
    starts = np.concatenate([[0], np.cumsum(t[:, None, None] * h[:, None] * w)])
    tiles = np.arange(len(starts) - 1).reshape(len(t), len(h), len(w))

    # A window shifts at the borders, and never shrinks. Its corner is its first tile.
    first = (
        np.clip(np.arange(n) - seen // 2, 0, n - seen)
        for n, seen in zip(tiles.shape, extent, strict=True)
    )
    corners, window = np.unique(tiles[np.ix_(*first)].ravel(), return_inverse=True)
    order = np.argsort(window, kind="stable")
    queries = Ranges(window[order], starts[order], starts[order + 1])

    # A window is a box of tiles, so its keys are runs along w, one for each (t, h).
    first_tiles = (corners[:, None] + tiles[: extent[0], : extent[1], 0].ravel()).ravel()
    owner = np.repeat(np.arange(len(corners)), extent[0] * extent[1])
    keys = Ranges(owner, starts[first_tiles], starts[first_tiles + extent[2]])
    return _join(queries), _join(keys)


def _join(ranges: Ranges) -> Ranges:
    """A range that starts where the last one of the same window stopped becomes part of it."""
    window, start, stop = ranges
    apart = (window[1:] != window[:-1]) | (start[1:] != stop[:-1])
    begins, ends = np.append(True, apart), np.append(apart, True)
    return Ranges(window[begins], start[begins], stop[ends])


def _key_blocks(keys: Ranges, size: int) -> tuple[Ints, Ints]:
    """The blocks, and for each window its first block, its blocks and its short blocks."""
    window, start, stop = keys.cut(size)
    is_short = stop - start < size
    order = np.lexsort((~is_short, window))
    count = np.bincount(window)
    short = np.bincount(window[is_short], minlength=len(count))
    windows = np.column_stack([np.cumsum(count) - count, count, short])
    return np.column_stack([start, stop - start])[order], windows


def _programs(queries: Ranges, windows: Ints, blocks: Blocks) -> Ints:
    """A window's last program is left with empty pieces if there are too few to fill it."""
    window, start, stop = queries.cut(blocks.rows)
    pieces = np.bincount(window)
    programs = -(-pieces // blocks.pieces)
    slot = (np.cumsum(programs) - programs)[window] * blocks.pieces + _ranks(pieces)
    rows = np.zeros((programs.sum() * blocks.pieces, 2), np.int64)
    rows[slot] = np.column_stack([start, stop])
    return np.hstack([np.repeat(windows, programs, axis=0), rows.reshape(-1, 2 * blocks.pieces)])


def _ranks(counts: Ints) -> Ints:
    """Each item's place in its group: [2, 3] gives [0, 1, 0, 1, 2]."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
