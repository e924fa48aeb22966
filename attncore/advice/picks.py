"""Choosing one setting for a mix of steps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import pandas as pd

from attncore.advice.engines.engine import Setting
from attncore.advice.steps import Step
from attncore.advice.stored import CaseResults
from attncore.backends.choice import choose_backend
from attncore.cases.case import Case
from attncore.errors import InputError
from attncore.result import Status
from attncore.selection import rank

# Why a setting has no time on a step, beside a row's status.
NOT_MEASURED, NOT_TIMEABLE, REFUSED = "not measured", "not timeable", "refused"


@dataclass(frozen=True)
class Mix:
    purpose: str
    clock: str
    steps: Sequence[Step]
    weighted: bool  # the least time in all wins; otherwise, the smallest loss on the worst step


@dataclass(frozen=True)
class Time:
    """Attention across all layers of a step."""

    us: float
    low_us: float
    high_us: float
    plan_us: float  # on the host, once for each kind of layer
    by_backend: dict[str, float]


@dataclass(frozen=True)
class Obstacle:
    status: str
    step: Step | None = None
    backend: str | None = None
    reason: str | None = None


@dataclass(frozen=True)
class Outcome:
    """How one setting does on a mix. A total weighs each step by its weight."""

    setting: Setting
    times: dict[Step, Time]
    obstacle: Obstacle | None = None  # what rules it out

    def total(self, part: str = "us") -> float:
        return sum(step.weight * float(getattr(time, part)) for step, time in self.times.items())

    @property
    def backends(self) -> list[str]:
        """Those that it was timed with, the one that takes most time first."""
        spent: dict[str, float] = {}
        for step, time in self.times.items():
            for name, us in time.by_backend.items():
                spent[name] = spent.get(name, 0) + step.weight * us
        return sorted(spent, key=spent.__getitem__, reverse=True)


@dataclass(frozen=True)
class Pick:
    mix: Mix
    measured: list[Step]  # those on which some setting has a time
    ranked: list[Outcome]  # the settings that are correct on all of them, the best first
    left_out: list[Outcome]
    losses: dict[str, tuple[float, Step]]  # by name: its worst step, against the best on that step
    default: Outcome | None = None  # what runs if nothing is set
    best: Outcome | None = None  # the recommendation
    tied_with: list[str] = field(default_factory=list)  # over the whole mix
    tied_steps: int = 0  # on how many of them another setting is as fast as the best

    @property
    def keeps_default(self) -> bool:
        return self.best is not None and self.best is self.default

    @property
    def gain(self) -> float | None:
        """The default's attention time over the recommendation's."""
        if self.best and self.default and not self.default.obstacle:
            return self.default.total() / self.best.total()
        return None


def pick(
    mix: Mix,
    settings: Sequence[Setting],
    results: Mapping[Case, CaseResults],
    generation: int | None,
    default: str | None = None,
    best_us: Mapping[Step, float] | None = None,
) -> Pick:
    """`best_us` is the least time of a step, where its layers may each take their own backend."""
    timings = [
        {step: _time(setting, step, results, mix.clock, generation) for step in mix.steps}
        for setting in settings
    ]
    measured = [s for s in mix.steps if any(isinstance(each[s], Time) for each in timings)]
    # A weighted total means nothing without all of its steps.
    required = mix.steps if mix.weighted else measured
    outcomes = [_outcome(s, each, required) for s, each in zip(settings, timings, strict=True)]
    ranked = [outcome for outcome in outcomes if measured and not outcome.obstacle]
    least = {
        step: min(each.times[step].us for each in outcomes if step in each.times)
        for step in measured
    } | dict(best_us or {})
    losses = {
        each.setting.name: max(
            ((time.us / least[step] - 1, step) for step, time in each.times.items()),
            key=lambda pair: pair[0],
        )
        for each in ranked
    }
    ranked.sort(key=lambda each: each.total() if mix.weighted else losses[each.setting.name][0])
    found = Pick(
        mix,
        measured,
        ranked,
        [outcome for outcome in outcomes if outcome.obstacle],
        {each.setting.name: losses[each.setting.name] for each in ranked},
        next((outcome for outcome in outcomes if outcome.setting.name == default), None),
    )
    return _with_recommendation(found) if ranked else found


def _with_recommendation(found: Pick) -> Pick:
    ranked, default = found.ranked, found.default
    if default and default.obstacle and default.obstacle.status not in (Status.WRONG, REFUSED):
        return found  # any other setting might be slower than the default
    totals = [
        ("mix", n, each.total(), each.total("low_us"), each.total("high_us"))
        for n, each in enumerate(ranked)
    ]
    top = [ranked[n] for n in _at_top(totals)["mix"]]
    best = ranked[0]
    if found.mix.weighted:  # of those that tie, the one that changes least
        best = min(top, key=lambda outcome: (outcome is not default, outcome.setting.changes))
    by_step = _at_top(
        [
            (str(at), n, time.us, time.low_us, time.high_us)
            for n, outcome in enumerate(ranked)
            for at, time in enumerate(outcome.times.values())
        ]
    )
    tied = [o.setting.name for o in top if o is not best] if best in top else []
    tied_steps = sum(len(each) > 1 and ranked.index(best) in each for each in by_step.values())
    return replace(found, best=best, tied_with=tied, tied_steps=tied_steps)


def _at_top(times: list[tuple[str, int, float, float, float]]) -> dict[str, list[int]]:
    """For each contest, the numbers of its winner and of those tied with it."""
    columns = ["case_id", "number", "time_us", "time_low_us", "time_high_us"]
    rows = rank(pd.DataFrame(times, columns=columns).assign(competes=True))
    top: dict[str, list[int]] = {}
    for contest, number in rows.loc[rows["at_top"], ["case_id", "number"]].to_numpy():
        top.setdefault(contest, []).append(number)
    return top


def _outcome(
    setting: Setting, timings: Mapping[Step, Time | Obstacle], required: Sequence[Step]
) -> Outcome:
    """A failure rules a setting out even on a step that no other setting passed."""
    if setting.refusal:
        return Outcome(setting, {}, Obstacle(REFUSED, reason=setting.refusal))
    times = {step: time for step, time in timings.items() if isinstance(time, Time)}
    obstacles = [
        each
        for step, each in timings.items()
        if isinstance(each, Obstacle) and (each.status != NOT_MEASURED or step in required)
    ]
    return Outcome(setting, times, _gravest(obstacles) if obstacles else None)


def _gravest(obstacles: list[Obstacle]) -> Obstacle:
    order = {Status.WRONG: -1, Status.UNAVAILABLE: 1, NOT_MEASURED: 2}
    return min(obstacles, key=lambda each: order.get(each.status, 0))


def _time(
    setting: Setting,
    step: Step,
    results: Mapping[Case, CaseResults],
    clock: str,
    generation: int | None,
) -> Time | Obstacle:
    if setting.refusal:
        return Obstacle(REFUSED, step, reason=setting.refusal)
    low = high = plan = 0.0
    by_backend: dict[str, float] = {}
    obstacles = []
    for case, calls, backends in setting.launches(step):
        found = results.get(case)
        # A stand-in takes the place of a library that is missing, and not of one that failed.
        rows = [found.rows[name] for name in backends if found and name in found.rows]
        row = next((row for row in rows if row["status"] != Status.UNAVAILABLE), None)
        if not (found and row and (us := found.time_us(row["backend"], clock))):
            if row or (rows and len(rows) == len(backends)):
                row = row or rows[0]
                status = NOT_MEASURED if row["status"] == Status.OK else row["status"]
                obstacles.append(Obstacle(status, step, row["backend"], row["reason"]))
            else:
                obstacles.append(_why_untried(step, case, backends, generation))
            continue
        by_backend[row["backend"]] = by_backend.get(row["backend"], 0) + calls * us
        low += calls * (row[f"{clock}_low_us"] or us)
        high += calls * (row[f"{clock}_high_us"] or us)
        plan += row["plan_us"] or 0
    if obstacles:
        return _gravest(obstacles)
    return Time(sum(by_backend.values()), low, high, plan, by_backend)


def _why_untried(
    step: Step, case: Case, backends: tuple[str, ...], generation: int | None
) -> Obstacle:
    if not backends:
        return Obstacle(NOT_TIMEABLE, step)
    try:
        refusals = [choose_backend(name).refusal(case, generation) for name in backends]
    except InputError:  # a user's kernel says what it can run only when it is imported
        refusals = [None]
    if all(refusals):
        return Obstacle(Status.UNSUPPORTED, step, backends[0], refusals[0])
    return Obstacle(NOT_MEASURED, step, backends[0])
