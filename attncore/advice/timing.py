"""How long one setting takes on a scenario's steps, or why it cannot be advised."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum

from attncore.advice.calls import CallTime, Exclusion, Reason, time_call
from attncore.advice.scenario import Scenario, Setting
from attncore.advice.stored import Evidence
from attncore.advice.wrong_elsewhere import wrong_elsewhere
from attncore.cases.case import Case
from attncore.result import Status
from attncore.store.schema import Row
from attncore.store.trials import Trial
from attncore.traffic.steps import Step

# Through these, cuDNN builds a kernel for each new length. Others compile once, or not at all.
_MAY_BUILD_FOR_EACH_LENGTH = ("sdpa", "sdpa-cudnn")
_SLOW_FIRST_CALL_US = 20_000  # far more than a first call takes if nothing is built
# Of a setting's reasons to be left out, the lowest is given. Those that are not listed have 0.
_GRAVITY = {Status.WRONG: -1, Status.UNAVAILABLE: 1, Reason.OUTSIDE_GRID: 2, Reason.NOT_MEASURED: 3}

Call = tuple[Case, str | None]  # a case, and the backend that runs it


class Cost(StrEnum):
    """What a kernel's time leaves out, and could cancel a gain."""

    PLANNING = "planning"
    LAUNCHES = "launches"
    FIRST_CALLS = "first calls"


@dataclass(frozen=True)
class StepTime:
    """Attention across all layers of a step."""

    by_backend: dict[str, float]
    low_us: float
    high_us: float
    costs_us: dict[Cost, float]
    errors_us: dict[Call, float]  # of each call that is estimated

    @property
    def us(self) -> float:
        return sum(self.by_backend.values())


@dataclass(frozen=True, eq=False)
class SettingResult:
    """How one setting does on a scenario. Each total weighs the steps by their weights."""

    setting: Setting
    exclusion: Exclusion | None = None
    times: dict[Step, StepTime] = field(default_factory=dict)  # of every step, or of none
    calls: dict[Call, CallTime] = field(default_factory=dict, repr=False)  # that add up to those
    first_call_us: float = 0  # what a call at a new length takes beyond a later one
    wrong_elsewhere: dict[str, Case] = field(default_factory=dict)  # by backend
    kernel_error: float | None = None  # the largest relative error of its kernels' outputs
    cancelled_by: Cost | None = None  # the cost that its gain over the default does not survive
    verified: Trial | None = None  # what the real engine did with it, if it served the traffic

    @property
    def name(self) -> str:
        return self.setting.name

    @property
    def attention_us(self) -> float:
        return sum(step.weight * time.us for step, time in self.times.items())

    @property
    def total_us(self) -> float:
        """With planning, which is what settings are ranked by."""
        return self.attention_us + self.cost_us(Cost.PLANNING)

    @property
    def interval_us(self) -> tuple[float, float]:
        return (
            sum(step.weight * time.low_us for step, time in self.times.items()),
            sum(step.weight * time.high_us for step, time in self.times.items()),
        )

    def cost_us(self, cost: Cost | None) -> float:
        times = self.times.items()
        return sum(step.weight * time.costs_us[cost] for step, time in times) if cost else 0

    @property
    def backends(self) -> list[str]:
        """Those that it was timed with, the one that takes most time first."""
        spent: dict[str, float] = defaultdict(float)
        for step, time in self.times.items():
            for name, us in time.by_backend.items():
                spent[name] += step.weight * us
        return sorted(spent, key=spent.__getitem__, reverse=True)

    @property
    def rows(self) -> list[Row]:
        """The results that its times come from."""
        return [row for call in self.calls.values() for row in call.rows]

    @property
    def error(self) -> float | None:
        """The relative error of `attention_us`, if any of that is estimated."""
        return sum(self.errors_us.values()) / self.attention_us if self.errors_us else None

    @property
    def rests_on_a_grid(self) -> bool:
        """Whether a grid gave some of its times, or the reason that it has none."""
        reason = self.exclusion and self.exclusion.reason
        return bool(self.errors_us) or reason in (Reason.OUTSIDE_GRID, Reason.INEXACT_ON_GRID)

    @property
    def errors_us(self) -> dict[Call, float]:
        """What each estimated call adds to the error of `attention_us`."""
        errors: dict[Call, float] = defaultdict(float)
        for step, time in self.times.items():
            for call, us in time.errors_us.items():
                errors[call] += step.weight * us
        return dict(errors)


def error_of_the_gap(one: SettingResult, other: SettingResult) -> float:
    """The larger of their errors. An estimate cancels as far as both of them use it."""

    def unshared(result: SettingResult, rival: SettingResult) -> float:
        theirs = rival.errors_us
        left = (max(us - theirs.get(call, 0), 0) for call, us in result.errors_us.items())
        return sum(left) / result.attention_us

    return max(unshared(one, other), unshared(other, one))


def were_served_apart(results: Iterable[SettingResult]) -> bool:
    """Whether their trials come from several verifications, between which the host may change."""
    return len({each.verified.verification_id for each in results if each.verified}) > 1


def time_setting(setting: Setting, scenario: Scenario, evidence: Evidence) -> SettingResult:
    if setting.refusal:
        return SettingResult(setting, Exclusion(Reason.REFUSED, setting.refusal))
    harm = Exclusion(Reason.HARMFUL, setting.harm) if setting.harm else None
    calls, exclusions = {}, []
    for step in scenario.steps:
        for case, _, backend in setting.launches(step):
            found = time_call(case, backend, scenario.clock, evidence)
            if isinstance(found, CallTime):
                calls[case, backend] = found
            else:
                exclusions.append(replace(found, step=step))
    if exclusions:
        gravest = min(exclusions, key=lambda each: _GRAVITY.get(each.reason, 0))
        return SettingResult(setting, harm or gravest)
    rows = [row for call in calls.values() for row in call.rows]
    first_call_us = 0 if scenario.lengths == "fixed" else _first_call_us(rows)
    times = {
        step: _step_time(setting, step, scenario, calls, first_call_us) for step in scenario.steps
    }
    errors = [row["rel_error"] for row in rows]
    if setting.built_on:
        base = time_setting(setting.built_on, scenario, evidence)
        for step, planned in base.times.items():
            times[step].costs_us[Cost.PLANNING] = planned.costs_us[Cost.PLANNING]
        # Whatever runs the typical chunks, some real ones are left to the other's kernels.
        if any(step.stage != "decode" for step in scenario.steps):
            errors.append(base.kernel_error)
    passed = [(case, call.rows[0]) for (case, _), call in calls.items()]
    failed = wrong_elsewhere(passed, evidence.wrong)
    error = max(filter(None, errors), default=None)
    return SettingResult(setting, harm, times, calls, first_call_us, failed, error)


def _first_call_us(rows: list[Row]) -> float:
    """The least over the cases, since the very first call of a process also loads the library."""
    if any(row["backend"] not in _MAY_BUILD_FOR_EACH_LENGTH for row in rows):
        return 0
    least: float = min(1000 * (row["setup_ms"] or 0) - (row["call_us"] or 0) for row in rows)
    return least if least >= _SLOW_FIRST_CALL_US else 0


def _step_time(
    setting: Setting,
    step: Step,
    scenario: Scenario,
    calls: dict[Call, CallTime],
    first_call_us: float,
) -> StepTime:
    by_backend: dict[str, float] = defaultdict(float)
    errors_us: dict[Call, float] = defaultdict(float)
    costs, low, high = dict.fromkeys(Cost, 0.0), 0.0, 0.0
    for case, count, backend in setting.launches(step):
        call = calls[case, backend]
        # A growing cache has a new length at every step, so that cost is no mere risk. A cache
        # that a window keeps full has not.
        is_growing = scenario.lengths == "growing" and case.kv_len == step.context
        certain_us = first_call_us if is_growing else 0
        by_backend[call.backend] += count * call.us + certain_us
        low += count * call.low_us + certain_us
        high += count * call.high_us + certain_us
        if call.error is not None:
            errors_us[case, call.backend] += count * call.us * call.error
        costs[Cost.PLANNING] += call.plan_us  # once for each kind of layer
        if scenario.lengths == "varying":
            costs[Cost.FIRST_CALLS] += first_call_us
        if not scenario.cuda_graphs:
            costs[Cost.LAUNCHES] += count * max(call.call_us - call.us, 0)
    return StepTime(dict(by_backend), low, high, costs, dict(errors_us))
