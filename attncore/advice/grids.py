"""Stored grids of steps, from which the times of steps that were not measured are estimated."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from attncore.advice.fit import Fit, StepSizes, is_within, kind_of_step
from attncore.advice.trust import is_current, most_trusted_first
from attncore.analysis.statistics import competes
from attncore.cases.case import Case
from attncore.result import NOT_RUN, Status
from attncore.store.run_file import Run
from attncore.store.schema import BRIEF_COLUMNS, Row, case_of
from attncore.traffic.grid import SUITE_NAME

_FEWEST_STEPS = 12  # from which a time is fitted
_INEXACT = (Status.WRONG, Status.APPROXIMATE)

Masks = list[tuple[int | None, int | None]]  # the window and the chunk of layers that have one


@dataclass(eq=False)
class Grid:
    """One run's results for one card, backend, shape of layer and kind of step."""

    results: list[tuple[StepSizes, Row]] = field(default_factory=list)
    _fits: dict[str, Fit] = field(default_factory=dict)

    @property
    def first_row(self) -> Row:
        """It tells the card, the origin and the date."""
        return self.results[0][1]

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

    @cached_property
    def inexact(self) -> list[tuple[StepSizes, Row]]:
        return [(step, row) for step, row in self._failures if row["status"] in _INEXACT]

    def inexact_within(self, step: StepSizes) -> Row | None:
        """A wrong or approximate result, on requests that were no longer than this step's."""
        return next((row for own, row in self.inexact if _reach(own) <= _reach(step)), None)

    def covers(self, step: StepSizes) -> bool:
        steps = [each for each, _ in self.passed]
        return len(steps) >= _FEWEST_STEPS and is_within(step, steps)

    def fit(self, column: str) -> Fit | None:
        """None if too few of its results have that time, as where a backend needs no planning."""
        known = [(step, row[column]) for step, row in self.passed if row[column]]
        if column not in self._fits and len(known) >= _FEWEST_STEPS:
            self._fits[column] = Fit([step for step, _ in known], [time for _, time in known])
        return self._fits.get(column)


class StoredGrids:
    def __init__(self, runs: Sequence[Run]) -> None:
        self._runs = most_trusted_first(run for run in runs if run.suite == SUITE_NAME)

    @property
    def cards(self) -> list[str]:
        return [card for run in self._runs for card in run.devices]

    def nearest(self, case: Case, backend: str, card: str | None) -> Grid | None:
        """The most trusted grid that has a word on the case, or else any of its shape and kind."""
        out_of_range = None
        for run in self._runs:
            if card not in run.devices or not run.path.exists():  # it may have been deleted
                continue
            grids, masks = _grids(run, case.heads_q, case.head_dim)
            for kind in _kinds(case, masks) if grids else ():
                if grid := grids.get((card, backend, kind)):
                    step = StepSizes.of(case)
                    if grid.covers(step) or grid.inexact_within(step):
                        return grid
                    out_of_range = out_of_range or grid
        return out_of_range


def _reach(step: StepSizes) -> int:
    return max(step.longest, step.chunk_keys)


def _kinds(case: Case, masks: Masks) -> list[Hashable]:
    """A layer's case has no window where that would hide nothing, but it is still that layer's."""
    alike = [
        replace(case, window=window, chunk=chunk)
        for window, chunk in (() if case.window or case.chunk else masks)
        if max(case.key_lengths) <= (window or chunk or 0)
    ]
    return [kind_of_step(each) for each in (case, *alike)]


@lru_cache(maxsize=64)
def _shapes(run: Run) -> set[tuple[int, int]]:
    """Most runs are of other layers than the one that is looked for, and are not read whole."""
    columns = run.table(["heads_q", "head_dim"]).to_pydict()
    return set(zip(columns["heads_q"], columns["head_dim"], strict=True))


def _rows(run: Run, heads_q: int, head_dim: int) -> list[Row]:
    of_the_shape = (pc.field("heads_q") == heads_q) & (pc.field("head_dim") == head_dim)
    frame = run.table(BRIEF_COLUMNS).filter(of_the_shape).to_pandas()
    frame = frame.assign(competes=competes(frame), origin=run.origin)
    return list(pa.Table.from_pandas(frame).to_pylist())


@lru_cache(maxsize=256)
def _grids(run: Run, heads_q: int, head_dim: int) -> tuple[dict[Hashable, Grid], Masks]:
    """By card, backend and kind, with their masks. They keep their fits until the run changes."""
    if (heads_q, head_dim) not in _shapes(run):
        return {}, []
    by_id = defaultdict(list)
    for row in _rows(run, heads_q, head_dim):
        if row["measured_at"] and is_current(row) and not (row["canvas"] or row["mask_mod"]):
            by_id[row["case_id"]].append(row)
    by_case = {case_of(rows[0]): rows for rows in by_id.values()}
    masks = list(dict.fromkeys((c.window, c.chunk) for c in by_case if c.window or c.chunk))
    grids: dict[Hashable, Grid] = defaultdict(Grid)
    for case, rows in by_case.items():
        step = StepSizes.of(case)
        for row, kind in itertools.product(rows, _kinds(case, masks)):
            grids[row["device"], row["backend"], kind].results.append((step, row))
    return dict(grids), masks
