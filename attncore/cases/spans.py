"""Which keys does a query see, in a case whose mask is made of ranges?"""

import numpy as np
from numpy.typing import ArrayLike

from attncore.cases.case import Case
from attncore.cases.masks.mask import Ints, Ranges


def key_spans(case: Case, request: ArrayLike, row: ArrayLike, head: int = 0) -> tuple[Ints, Ints]:
    """The keys that query `row` of `request` sees, as disjoint ranges [start, stop).

    `request` and `row` broadcast, and both results have one more axis, for the ranges. Unused
    ranges are empty, as are all those of a padded or negative row.
    """
    requests, rows = np.broadcast_arrays(np.asarray(request), np.asarray(row, dtype=np.int64))
    queries = np.asarray(case.query_lengths, dtype=np.int64)[requests]
    keys = np.asarray(case.key_lengths, dtype=np.int64)[requests]
    start, stop = _ranges(case, head).spans(rows, queries, keys)
    valid = ((rows >= 0) & (rows < queries))[..., None]
    return start * valid, stop * valid


def row_runs(case: Case, request: int) -> Ints:
    """Cuts the valid queries into runs that see the same keys: run i is [cuts[i], cuts[i + 1])."""
    return _ranges(case).row_runs(case.query_lengths[request])


def block_coverage(case: Case, request: int, block: int, head: int = 0) -> Ints:
    """The attended pairs in each block × block square of a request's mask: [rows, columns]."""
    cuts = np.union1d(row_runs(case, request), np.arange(0, case.query_lengths[request], block))
    edges = np.arange(0, case.kv_len + block, block)
    coverage = np.zeros((-(-case.seq_len // block), len(edges) - 1), dtype=np.int64)
    for at in range(0, len(cuts) - 1, 1024):
        some = cuts[at : at + 1025]
        start, stop = key_spans(case, request, some[:-1], head)
        below = np.zeros((len(start), len(edges)), dtype=np.int64)
        for low, high in zip(start.T, stop.T, strict=True):
            below += np.clip(edges, low[:, None], high[:, None])
        np.add.at(coverage, some[:-1] // block, np.diff(below) * np.diff(some)[:, None])
    return coverage


def _ranges(case: Case, head: int = 0) -> Ranges:
    mask = case.masks[head % len(case.masks)]
    assert isinstance(mask, Ranges)
    return mask
