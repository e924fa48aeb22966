"""How long a backend takes on one case: as measured, or as estimated, or why there is no time."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from attncore.advice.fit import StepSizes
from attncore.advice.grids import Grid
from attncore.advice.stored import Evidence
from attncore.backends.series import Series
from attncore.cases.case import Case
from attncore.result import Status
from attncore.store.schema import Row
from attncore.traffic.steps import Step


class Reason(StrEnum):
    """Why a setting is left out, where no row's status says it."""

    REFUSED = "refused"
    HARMFUL = "harmful"
    FAILED_IN_ENGINE = "failed in the engine"
    INEXACT_ON_GRID = "inexact on the grid"
    OUTSIDE_GRID = "outside the grid"
    NOT_TIMEABLE = "not timeable"
    NOT_MEASURED = "not measured"


@dataclass(frozen=True)
class Exclusion:
    reason: Reason | Status
    detail: str | None = None  # as the engine's rules or the row give it
    backend: str | None = None
    step: Step | None = None


@dataclass(frozen=True)
class CallTime:
    backend: str
    us: float
    low_us: float
    high_us: float
    call_us: float  # with the host's time to launch it
    plan_us: float
    rows: Sequence[Row] = field(repr=False)  # its own result, or those that it is estimated from
    error: float | None = None  # of an estimate, as `Fit.error`


def time_call(
    case: Case, backend: str | None, clock: str, evidence: Evidence
) -> CallTime | Exclusion:
    if backend is None:
        return Exclusion(Reason.NOT_TIMEABLE)
    row = evidence.rows(case).get(backend)
    if row and not row["competes"]:
        return Exclusion(Status(row["status"]), row["reason"], backend)
    if row and (us := row[f"{clock}_us"]):
        low, high = (row[f"{clock}_{end}_us"] or us for end in ("low", "high"))
        return CallTime(backend, us, low, high, row["call_us"] or us, row["plan_us"] or 0, [row])
    if refusal := Series.parse(backend).refusal(case, evidence.arch):
        return Exclusion(Status.UNSUPPORTED, refusal, backend)
    if grid := evidence.grids.get((case, backend)):
        return _estimate(StepSizes.of(case), backend, clock, grid)
    return Exclusion(Reason.NOT_MEASURED, backend=backend)


def _estimate(step: StepSizes, backend: str, clock: str, grid: Grid) -> CallTime | Exclusion:
    if failure := grid.inexact_within(step):
        return Exclusion(Reason.INEXACT_ON_GRID, failure["status"], backend)
    if not (fit := grid.fit(f"{clock}_us")):
        return Exclusion(Reason.NOT_MEASURED, backend=backend)
    if not grid.covers(step):
        on_longer_steps = next((row["status"] for _, row in grid.inexact), None)
        return Exclusion(Reason.OUTSIDE_GRID, on_longer_steps, backend)
    us, rows = fit.time(step), [row for _, row in grid.passed]
    others = (grid.fit(column) for column in ("call_us", "plan_us"))
    call_us, plan_us = (each.time(step) if each else 0 for each in others)
    return CallTime(backend, us, us, us, call_us or us, plan_us, rows, fit.error(step))
