"""The one rule of advice: keep the default, unless a gain survives every known cost."""

from dataclasses import dataclass, field, replace

from attncore.advice.question import Question
from attncore.advice.scenario import Scenario
from attncore.advice.stored import CardResults
from attncore.advice.timing import Cost, Reason, SettingResult, time_setting
from attncore.analysis.statistics import closeness
from attncore.backends.capabilities import CPU, arch_from
from attncore.result import Status
from attncore.traffic.steps import cases_of

# A default that is left out for another reason might still be the fastest, so nothing replaces it.
_REPLACEABLE = (Status.WRONG, Reason.REFUSED, Reason.HARMFUL)


@dataclass(frozen=True)
class Recommendation:
    scenario: Scenario
    # Those that can be advised, the one with the least attention and planning first; then the rest.
    results: list[SettingResult] = field(default_factory=list)
    best: SettingResult | None = None  # what is advised
    tied_with: list[str] = field(default_factory=list)

    @property
    def setting(self) -> str | None:
        """The text to paste. Plain PyTorch has none: `best.name` is the backend to call."""
        return (self.best and self.best.setting.flags) or None

    @property
    def default(self) -> SettingResult | None:
        """What runs if nothing is set. A paged cache in plain PyTorch has no default."""
        return next((result for result in self.results if result.setting.is_default), None)

    @property
    def ranked(self) -> list[SettingResult]:
        return [result for result in self.results if not result.exclusion]

    @property
    def keeps_default(self) -> bool:
        return self.best is not None and self.best is self.default

    @property
    def gain(self) -> float | None:
        """The default's attention time over that of the advised setting."""
        if self.best and self.default and self.default.times:
            return self.default.attention_us / self.best.attention_us
        return None


def arch_of(results: CardResults) -> int | None:
    return next((arch_from(found["capability"]) for found in results.values()), None)


def recommendations(question: Question, results: CardResults) -> list[Recommendation]:
    arch = arch_of(results)
    if arch is None or question.blocked:
        return [Recommendation(scenario) for scenario in question.plan.scenarios]
    return [
        _recommend(question, scenario, results, arch)
        for scenario in question.plan.scenarios
        if not (scenario.cuda_graphs and arch == CPU)
    ]


def _recommend(
    question: Question, scenario: Scenario, results: CardResults, arch: int
) -> Recommendation:
    cases = [case for case in cases_of(scenario.steps) if case in results]
    rows = (row for case in cases for row in results[case].rows.values())
    stored = dict.fromkeys(row["backend"] for row in rows if row["status"] != Status.UNAVAILABLE)
    settings = question.settings(scenario, arch, stored)
    timed = [time_setting(setting, scenario, results, arch) for setting in settings]
    timed.sort(key=lambda each: (bool(each.exclusion), each.total_us))
    found = Recommendation(scenario, timed)
    default, eligible = found.default, found.ranked
    if default and default.exclusion and default.exclusion.reason not in _REPLACEABLE:
        return found
    if default and not default.exclusion:
        found = replace(found, results=[_with_cancelling_cost(each, default) for each in timed])
        gaining = [each for each in found.ranked if _beats(each, default) and not each.cancelled_by]
        eligible = gaining or [default]
    if not eligible:
        return found
    top = [each for each in eligible if not _beats(eligible[0], each, Cost.PLANNING)]
    best = min(top, key=lambda each: each.setting.changes)
    tied_with = [each.name for each in found.ranked if each is not best and _ties(each, best)]
    return replace(found, best=best, tied_with=tied_with)


def _with_cancelling_cost(result: SettingResult, default: SettingResult) -> SettingResult:
    if result.exclusion or not _beats(result, default):
        return result
    return replace(
        result, cancelled_by=next((c for c in Cost if not _beats(result, default, c)), None)
    )


def _beats(result: SettingResult, rival: SettingResult, cost: Cost | None = None) -> bool:
    """Whether it is faster by more than a tie or noise, once both have paid a cost."""
    own_cost, rivals_cost = result.cost_us(cost), rival.cost_us(cost)
    ratio = (rival.attention_us + rivals_cost) / (result.attention_us + own_cost)
    overlaps = rival.interval_us[0] + rivals_cost <= result.interval_us[1] + own_cost
    return not any(closeness(ratio, overlaps))


def _ties(one: SettingResult, other: SettingResult) -> bool:
    costs = (None, Cost.PLANNING)
    return not any(_beats(one, other, cost) or _beats(other, one, cost) for cost in costs)
