"""Stored grids of steps, from which the times of steps that were not measured are estimated."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from attncore.advice.fit import MOST_DECODE_QUERIES, Fit, StepSizes, is_within
from attncore.advice.trust import TRUST, is_current
from attncore.analysis.statistics import competes
from attncore.cases.case import Case
from attncore.result import NOT_RUN, Status
from attncore.store.runs import Run
from attncore.store.schema import BRIEF_COLUMNS, Row, case_of
from attncore.traffic.grid import SUITE_NAME

_FEWEST_STEPS = 12  # from which a time is fitted
_LENGTH_FIELDS = (
    *("batch", "seq_len", "kv_len", "requests", "q_lengths", "lengths"),
    *("min_len", "median_len", "len_sigma"),
)


@dataclass(eq=False)
class BackendGrid:
    """One backend's results on the steps of a grid."""

    results: list[tuple[StepSizes, Row]] = field(default_factory=list)
    _fits: dict[str, Fit] = field(default_factory=dict)

    @cached_property
    def _failures(self) -> list[tuple[StepSizes, Row]]:
        ran = (pair for pair in self.results if pair[1]["status"] not in (*NOT_RUN, Status.OOM))
        return [(step, row) for step, row in ran if not row["competes"]]

    @cached_property
    def passed(self) -> list[tuple[StepSizes, Row]]:
        """Correctness cannot be estimated, so the range ends before any step that it failed."""
        limit = min((_reach(step) for step, _ in self._failures), default=float("inf"))
        timed = (pair for pair in self.results if pair[1]["competes"] and pair[1]["device_us"])
        return [(step, row) for step, row in timed if _reach(step) < limit]

    def failure_within(self, step: StepSizes) -> Row | None:
        """A result that failed on requests that were no longer than this step's."""
        return next((row for own, row in self._failures if _reach(own) <= _reach(step)), None)

    def covers(self, step: StepSizes) -> bool:
        steps = [each for each, _ in self.passed]
        return len(steps) >= _FEWEST_STEPS and is_within(step, steps)

    def fit(self, column: str) -> Fit | None:
        """None if too few of its results have that time, as where a backend needs no planning."""
        known = [(step, row[column]) for step, row in self.passed if row[column]]
        if column not in self._fits and len(known) >= _FEWEST_STEPS:
            self._fits[column] = Fit([step for step, _ in known], [time for _, time in known])
        return self._fits.get(column)


@dataclass(eq=False)
class Grid:
    """What one run measured on one card, for one shape of layer and one kind of step."""

    first_row: Row  # it tells the card, the origin and the date
    backends: dict[str, BackendGrid] = field(default_factory=lambda: defaultdict(BackendGrid))

    def covers(self, case: Case) -> bool:
        step = StepSizes.of(case)
        return any(each.covers(step) for each in self.backends.values())


class StoredGrids:
    def __init__(self, runs: Sequence[Run]) -> None:
        grids = (run for run in runs if run.suite == SUITE_NAME)
        self._runs = sorted(grids, key=lambda r: (TRUST[r.origin], r.started_at), reverse=True)

    @property
    def cards(self) -> list[str]:
        return [card for run in self._runs for card in run.devices]

    def nearest(self, case: Case, card: str | None) -> Grid | None:
        """The most trusted grid whose range holds the case, or else any of its shape and kind."""
        out_of_range = None
        for run in self._runs:
            if card in run.devices and run.path.exists():  # or else it was deleted just now
                grid = _grids(run, case.heads_q, case.head_dim).get((card, _kind(case)))
                if grid and grid.covers(case):
                    return grid
                out_of_range = out_of_range or grid
        return out_of_range


def _reach(step: StepSizes) -> int:
    return max(step.longest, step.chunk_keys)


def _kind(case: Case) -> Hashable:
    """All that a case is, but for its lengths."""
    shape = tuple(value for name, value in case.to_json().items() if name not in _LENGTH_FIELDS)
    decodes = {queries for queries in case.query_lengths if queries <= MOST_DECODE_QUERIES}
    chunks = sum(queries > MOST_DECODE_QUERIES for queries in case.query_lengths)
    return shape, frozenset(decodes or {1}), chunks


@lru_cache(maxsize=32)
def _table(run: Run) -> pa.Table:
    frame = run.table(BRIEF_COLUMNS).to_pandas()
    return pa.Table.from_pandas(frame.assign(competes=competes(frame), origin=run.origin))


@lru_cache(maxsize=256)
def _grids(run: Run, heads_q: int, head_dim: int) -> dict[tuple[str | None, Hashable], Grid]:
    """By card and kind. They keep their fits for as long as the run does not change."""
    of_the_shape = (pc.field("heads_q") == heads_q) & (pc.field("head_dim") == head_dim)
    by_case = defaultdict(list)
    for row in _table(run).filter(of_the_shape).to_pylist():
        if row["measured_at"] and is_current(row):
            by_case[row["device"], row["case_id"]].append(row)
    grids: dict[tuple[str | None, Hashable], Grid] = {}
    for (card, _), rows in by_case.items():
        if (case := case_of(rows[0])).kind.tiled:
            continue
        grid, step = grids.setdefault((card, _kind(case)), Grid(rows[0])), StepSizes.of(case)
        for row in rows:
            grid.backends[row["backend"]].results.append((step, row))
    return grids
