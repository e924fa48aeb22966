"""Which rows the reference computes, when all of them would cost too much."""

from dataclasses import dataclass

import numpy as np
import torch

from attncore.cases.case import Case
from attncore.cases.mask import Ints

_SCORE_BUDGET = {"cuda": 2**26, "cpu": 2**21}
_MIN_ROWS = 64
_WHOLE_GROUP_BUDGETS = 8  # dK and dV need every row of a group, so one may cost this many


@dataclass(frozen=True)
class Sample:
    """A group is one request's KV head, with its query heads: request × heads_kv + head."""

    groups: Ints  # [groups]
    rows: Ints  # [groups, rows]; -1 is unused
    has_key_gradients: bool  # these rows are all that contribute to dK and dV

    def coverage(self, case: Case) -> float:
        return float((self.rows >= 0).sum() / (sum(case.q_lengths) * case.heads_kv))


def some_rows(case: Case, device: torch.device, trial: int) -> Sample:
    """Every head, on the boundary rows and on others that differ from head to head."""
    groups = np.arange(case.batch * case.heads_kv)
    lengths = np.repeat(case.q_lengths, case.heads_kv)[:, None]
    affordable = _SCORE_BUDGET[device.type] // (case.batch * case.heads_q * case.kv_len)
    count = max(affordable, _MIN_ROWS)
    if count >= lengths.max():
        return _all_rows(case, groups)
    edges = _boundaries(case, lengths)
    spread = count - edges.shape[1]
    jitter = np.random.default_rng([case.seed, trial]).random((len(groups), spread))
    drawn = ((np.arange(spread) + jitter) / spread * lengths).astype(np.int64)
    rows = np.sort(np.concatenate([edges, drawn], axis=1), axis=1)
    rows[:, 1:][rows[:, 1:] == rows[:, :-1]] = -1
    rows = np.where(lengths <= count, np.arange(count), rows)
    return Sample(groups, np.where((rows >= 0) & (rows < lengths), rows, -1), False)


def some_groups(case: Case, device: torch.device) -> Sample | None:
    """Every row of the first group, the last and others between. None if that costs too much."""
    budget, cost = _SCORE_BUDGET[device.type], case.group * case.seq_len * case.kv_len
    if cost > _WHOLE_GROUP_BUDGETS * budget:
        return None
    filled = np.flatnonzero(np.repeat(case.q_lengths, case.heads_kv))
    count = min(max(budget // cost, 2), len(filled))
    return _all_rows(case, filled[np.linspace(0, len(filled) - 1, count).round().astype(int)])


def _all_rows(case: Case, groups: Ints) -> Sample:
    lengths = np.asarray(case.q_lengths)[groups // case.heads_kv, None]
    rows = np.arange(lengths.max())
    return Sample(groups, np.where(rows < lengths, rows, -1), True)


def _boundaries(case: Case, lengths: Ints) -> Ints:
    """Both sides of each place where a kernel's loop or the mask changes."""
    last = lengths - 1
    places: list[Ints | int] = [1, last, 16, 32, 64, 128, 256, last // 64 * 64, last // 128 * 128]
    places.append(case.seq_len - case.kv_len)
    if case.window:
        places.append(case.window + case.seq_len - case.kv_len)
    if case.workload == "video":
        tiling = case.tiling
        places += [tiling.tile_tokens, tiling.tokens - tiling.tile_tokens, tiling.tokens]
    columns = [np.broadcast_to(place + side, lengths.shape) for place in places for side in (-1, 0)]
    return np.concatenate(columns, axis=1)
