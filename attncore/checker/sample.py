"""Which rows the reference computes, when all of them would cost too much."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from attncore.cases.case import Case
from attncore.cases.masks.mask import Ints
from attncore.checker.tokens import first_tokens

_SCORE_BUDGET = {"cuda": 2**26, "cpu": 2**21}
_MIN_ROWS = 64
_WHOLE_GROUP_BUDGETS = 8  # dK and dV need every row of a group, so one may cost this many


@dataclass(frozen=True)
class Part:
    """Some rows of groups of like size, which the reference pads to one shape.

    A group is one request's KV head, with its query heads: request × heads_kv + head.
    """

    groups: Ints  # [groups]
    rows: Ints  # [groups, rows]; -1 is unused


@dataclass(frozen=True)
class Sample:
    parts: list[Part]
    has_key_gradients: bool  # these rows are all that contribute to dK and dV

    def has_every_group(self, case: Case) -> bool:
        """Of those that have any queries."""
        filled = np.flatnonzero(np.repeat(case.query_lengths, case.heads_kv))
        return bool(np.isin(filled, np.concatenate([part.groups for part in self.parts])).all())

    def coverage(self, case: Case) -> float:
        rows = sum(int((part.rows >= 0).sum()) for part in self.parts)
        return rows / (sum(case.query_lengths) * case.heads_kv)


def some_rows(case: Case, device: torch.device, draw: int) -> Sample:
    """Every head, on the boundary rows and on others that differ from head to head."""
    # A request with few queries is checked whole, and its keys count once for each of them.
    keys = sum(
        n for q, n in zip(case.query_lengths, case.key_lengths, strict=True) if q > _MIN_ROWS
    )
    count = max(_SCORE_BUDGET[device.type] // (case.heads_q * max(keys, 1)), _MIN_ROWS)
    generator = np.random.default_rng([case.seed, draw])
    by_size = _by_size(case, range(case.batch * case.heads_kv))
    parts = [_spread_rows(case, groups, count, generator) for groups in by_size]
    return Sample(parts, has_key_gradients=count >= max(case.query_lengths))


def some_groups(case: Case, device: torch.device) -> Sample | None:
    """Every row of the first group, the last and others between. None if that costs too much."""
    budget = _SCORE_BUDGET[device.type]
    pairs = np.multiply(case.query_lengths, case.key_lengths)
    cost = max(case.group * int(pairs.max()), 1)
    if cost > _WHOLE_GROUP_BUDGETS * budget:
        return None
    filled = np.flatnonzero(np.repeat(case.query_lengths, case.heads_kv))
    count = min(max(budget // cost, 2), len(filled))
    chosen = filled[np.linspace(0, len(filled) - 1, count).round().astype(int)]
    parts = [_all_rows(case, groups) for groups in _by_size(case, chosen.tolist())]
    return Sample(parts, has_key_gradients=True)


def these_rows(case: Case, token: Tensor, head: Tensor) -> Sample:
    """The sample that holds these rows of the output."""
    starts = first_tokens(case.query_lengths)
    request = np.searchsorted(starts, token.numpy(), side="right") - 1
    group = request * case.heads_kv + head.numpy() // case.group
    row = token.numpy() - starts[request]
    parts = []
    for groups in _by_size(case, np.unique(group).tolist()):
        lists = [np.unique(row[group == one]) for one in groups]
        rows = np.full((len(groups), max(map(len, lists))), -1)
        for line, own in zip(rows, lists, strict=True):
            line[: len(own)] = own
        parts.append(Part(groups, rows))
    return Sample(parts, has_key_gradients=False)


def _by_size(case: Case, groups: Iterable[int]) -> list[Ints]:
    """Sorts groups into sets whose lengths are within a factor of four of each other."""
    sets = defaultdict(list)
    for group in groups:
        request = group // case.heads_kv
        lengths = (case.query_lengths[request], case.key_lengths[request])
        sets[tuple(max(length, 64).bit_length() // 2 for length in lengths)].append(group)
    return [np.array(members) for members in sets.values()]


def _lengths(case: Case, groups: Ints) -> tuple[Ints, Ints]:
    """The queries and the keys of each group: [groups, 1]."""
    requests = groups[:, None] // case.heads_kv
    return np.asarray(case.query_lengths)[requests], np.asarray(case.key_lengths)[requests]


def _all_rows(case: Case, groups: Ints) -> Part:
    queries, _ = _lengths(case, groups)
    rows = np.arange(max(queries.max(), 1))
    return Part(groups, np.where(rows < queries, rows, -1))


def _spread_rows(case: Case, groups: Ints, count: int, generator: np.random.Generator) -> Part:
    queries, keys = _lengths(case, groups)
    if count >= queries.max():
        return _all_rows(case, groups)
    edges = _boundaries(case, queries, keys)
    spread = count - edges.shape[1]
    jitter = generator.random((len(groups), spread))
    drawn = ((np.arange(spread) + jitter) / spread * queries).astype(np.int64)
    rows = np.sort(np.concatenate([edges, drawn], axis=1), axis=1)
    rows[:, 1:][rows[:, 1:] == rows[:, :-1]] = -1
    rows = np.where(queries <= count, np.arange(count), rows)
    return Part(groups, np.where((rows >= 0) & (rows < queries), rows, -1))


def _boundaries(case: Case, queries: Ints, keys: Ints) -> Ints:
    """The rows on both sides of each place where a kernel's loop or the mask changes."""
    last = queries - 1
    rows: list[Ints | int] = [1, last, 16, 32, 64, 128, 256, last // 64 * 64, last // 128 * 128]
    positions = [0, *case.mask.edges(int(keys.max()))]
    if case.kind.tiled:
        positions.append(case.tiling.tokens)
    rows += [position + queries - keys for position in positions]
    columns = [np.broadcast_to(row + side, queries.shape) for row in rows for side in (-1, 0)]
    return np.concatenate(columns, axis=1)
