"""Which keys does a query see? The reference, the FLOP count and the pictures all ask here."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from attncore.cases.case import Case, Tiling

Ints = NDArray[np.int64]


def key_spans(case: Case, request: ArrayLike, row: ArrayLike) -> tuple[Ints, Ints]:
    """The keys that query `row` of `request` sees, as disjoint ranges [start, stop).

    The arguments broadcast, and both results have one more axis, for the ranges. Unused ranges
    are empty, as are all those of a padded or negative row.
    """
    requests, rows = np.broadcast_arrays(np.asarray(request), np.asarray(row, dtype=np.int64))
    queries = np.asarray(case.q_lengths, dtype=np.int64)[requests]
    keys = np.asarray(case.kv_lengths, dtype=np.int64)[requests]
    if case.sparse:
        start, stop = _tile_spans(case.tiling, rows, keys)
    else:
        # Causal masks are aligned bottom-right: the last query sees the last key.
        stop = np.maximum(rows + 1 + keys - queries, 0) if case.causal else keys
        start = np.maximum(stop - case.window, 0) if case.window else np.zeros_like(stop)
        start, stop = start[..., None], stop[..., None]
    valid = ((rows >= 0) & (rows < queries))[..., None]
    return start * valid, stop * valid


def _tile_spans(tiling: Tiling, rows: Ints, keys: Ints) -> tuple[Ints, Ints]:
    """One range for each run of tiles along w, then one for the text."""
    grid, extent, size = tiling.grid, tiling.extent, tiling.tile_tokens
    position = np.unravel_index(np.clip(rows, 0, tiling.tokens - 1) // size, grid)
    t, h, w = (
        np.clip(x - k // 2, 0, n - e)[..., None]
        for x, k, n, e in zip(position, tiling.window, grid, extent, strict=True)
    )
    dt, dh = np.divmod(np.arange(extent[0] * extent[1]), extent[1])
    first = (((t + dt) * grid[1] + h + dh) * grid[2] + w) * size
    image = (rows < tiling.tokens)[..., None]  # a text query has one range: everything valid
    start = np.concatenate([first, np.full_like(t, tiling.tokens)], axis=-1) * image
    stop = np.concatenate([(first + extent[2] * size) * image, keys[..., None]], axis=-1)
    return start, stop


def row_runs(case: Case, request: int) -> Ints:
    """Cuts the valid queries into runs that see the same keys: run i is [cuts[i], cuts[i + 1])."""
    queries = case.q_lengths[request]
    if case.causal:
        return np.arange(queries + 1)
    tiles = np.arange(0, case.tiling.tokens + 1, case.tiling.tile_tokens) if case.sparse else [0]
    return np.union1d(tiles, [queries])


def block_coverage(case: Case, request: int, block: int) -> Ints:
    """Attended pairs in each block × block square of a request's mask: [rows, columns]."""
    cuts = np.union1d(row_runs(case, request), np.arange(0, case.q_lengths[request], block))
    edges = np.arange(0, case.kv_len + block, block)
    coverage = np.zeros((-(-case.seq_len // block), len(edges) - 1), dtype=np.int64)
    for at in range(0, len(cuts) - 1, 1024):
        some = cuts[at : at + 1025]
        start, stop = key_spans(case, request, some[:-1])
        below = np.zeros((len(start), len(edges)), dtype=np.int64)
        for low, high in zip(start.T, stop.T, strict=True):
            below += np.clip(edges, low[:, None], high[:, None])
        np.add.at(coverage, some[:-1] // block, np.diff(below) * np.diff(some)[:, None])
    return coverage
