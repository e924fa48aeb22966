"""The one rule of advice: keep the default, unless a gain survives every known cost."""

import itertools
from collections import defaultdict
from dataclasses import dataclass, field, replace

from attncore.advice.calls import Exclusion, Reason
from attncore.advice.question import Question
from attncore.advice.scenario import Scenario
from attncore.advice.stored import Evidence
from attncore.advice.timing import Cost, SettingResult, error_of_the_gap, time_setting
from attncore.analysis.statistics import closeness
from attncore.backends.capabilities import CPU
from attncore.intervals import median_interval
from attncore.result import NOT_RUN, Status
from attncore.store.trials import Trial
from attncore.traffic.steps import cases_of

# A default that is left out for another reason might still be the fastest, so nothing replaces it.
_REPLACEABLE = (Status.WRONG, Reason.INEXACT_ON_GRID, Reason.REFUSED, Reason.HARMFUL)
# These only mean that attncore has no time for a setting, which a trial makes up for.
_UNTIMED = (Reason.NOT_MEASURED, Reason.NOT_TIMEABLE, Reason.OUTSIDE_GRID, *NOT_RUN)


@dataclass(frozen=True)
class Recommendation:
    question: Question
    card: str | None
    scenario: Scenario
    # Those that can be advised, the one with the least attention and planning first; then the rest.
    results: list[SettingResult]
    best: SettingResult | None = None  # what is advised
    tied_with: list[str] = field(default_factory=list)
    verified: bool = False  # the real engine's throughput decided it, and not kernels' times
    # From earlier verifications: the advised setting's trial, and that of the default that it
    # replaces, or of each rival of a default that is kept.
    earlier: list[tuple[Trial, Trial]] = field(default_factory=list)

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
    def newest_trials(self) -> list[Trial]:
        return [result.verified for result in self.results if result.verified]

    @property
    def trials(self) -> list[Trial]:
        """All whose throughputs the advice gives."""
        trials = itertools.chain(self.newest_trials, *self.earlier)
        return list({(trial.verification_id, trial.flags): trial for trial in trials}.values())

    def served_earlier(self, one: SettingResult, other: SettingResult) -> list[tuple[Trial, Trial]]:
        """Their trials in each earlier verification, in the order of the first one's lead."""
        wanted = [one.setting.flags, other.setting.flags]
        both_ways = [*self.earlier, *((second, first) for first, second in self.earlier)]
        pairs = [pair for pair in both_ways if [trial.flags for trial in pair] == wanted]
        return sorted(pairs, key=lambda pair: pair[0].throughput_over(pair[1]))

    @property
    def keeps_default(self) -> bool:
        return self.best is not None and self.best is self.default

    @property
    def gain(self) -> float | None:
        """The default's attention time over that of the advised setting."""
        if self.best and self.default and self.best.times and self.default.times:
            return self.default.attention_us / self.best.attention_us
        return None

    @property
    def error(self) -> float | None:
        """The largest error of the estimates among the times that `compared` names."""
        return max((each.error for each in self.compared if each.error is not None), default=None)

    @property
    def compared(self) -> list[SettingResult]:
        """The advised setting, and the default that it replaces or else the next best."""
        is_replaced = self.default is not None and not self.keeps_default
        pair = (self.best, self.default if is_replaced else self.next_best)
        return [each for each in pair if each and self.best]

    @property
    def next_best(self) -> SettingResult | None:
        """The fastest one whose gain a cost cancels, or else the first of the rest."""
        others = [each for each in self.ranked if each is not self.best]
        cancelled = [each for each in others if each.cancelled_by]
        return min(cancelled, key=lambda each: each.attention_us, default=next(iter(others), None))

    @property
    def may_be_faster(self) -> SettingResult | None:
        """The rival of a kept default whose estimated gain is over a tie, but within its error."""
        best, rival = self.best, self.next_best
        if not (best and rival and self.keeps_default and self.estimated) or rival.cancelled_by:
            return None
        ratio = min(best.total_us / rival.total_us, best.attention_us / rival.attention_us)
        is_tie, _ = closeness(ratio, False)
        return None if is_tie else rival

    @property
    def estimated(self) -> bool:
        """Whether estimates decided it."""
        return self.error is not None and not self.verified

    @property
    def default_was_used(self) -> bool:
        """Whether a captured program ran the default. One that does not say is taken to have."""
        if not ((program := self.question.program) and self.default):
            return False
        return program.used in (None, self.default.name, *self.default.backends)

    @property
    def gpu_time_saved(self) -> float | None:
        """As a share of a captured program's, if the advice is for the card that it ran on."""
        program = self.question.program if self.default_was_used else None
        if program and program.gpu_share and program.device == self.card and self.gain:
            return program.gpu_share * (1 - 1 / self.gain)
        return None


def recommendations(evidence: Evidence) -> list[Recommendation]:
    """One for each purpose."""
    question, arch, found = evidence.question, evidence.arch, []
    for scenario in question.plan.scenarios:
        if arch is None or question.blocked:
            found.append(Recommendation(question, evidence.card, scenario, []))
        elif not (scenario.cuda_graphs and arch == CPU):
            results = _time_settings(scenario, evidence, arch)
            undecided = Recommendation(question, evidence.card, scenario, results)
            verified = _by_throughput(undecided)
            found.append(_with_earlier(verified, evidence) if verified else _by_kernels(undecided))
    return found


def _time_settings(scenario: Scenario, evidence: Evidence, arch: int) -> list[SettingResult]:
    rows = (row for case in cases_of(scenario.steps) for row in evidence.rows(case).values())
    stored = dict.fromkeys(row["backend"] for row in rows if row["status"] != Status.UNAVAILABLE)
    return [
        _with_trial(time_setting(setting, scenario, evidence), evidence.trials.get(setting.flags))
        for setting in evidence.question.settings(scenario, arch, stored)
    ]


def _with_trial(result: SettingResult, trial: Trial | None) -> SettingResult:
    if trial and trial.status != Status.OK:
        return replace(result, exclusion=Exclusion(Reason.FAILED_IN_ENGINE, trial.reason))
    return replace(result, verified=trial)


def _by_throughput(found: Recommendation) -> Recommendation | None:
    """A verified result outranks a prediction, once the default and a rival have been tried."""
    served = {
        replace(each, exclusion=None): median_interval(each.verified.tokens_per_s_samples)
        for each in found.results
        if each.verified and (not each.exclusion or each.exclusion.reason in _UNTIMED)
    }
    ranked = sorted(served, key=served.__getitem__, reverse=True)
    others = [each for each in found.results if each.name not in {result.name for result in ranked}]
    found = replace(found, results=ranked + others, verified=True)
    default = found.default
    reason = default and default.exclusion and default.exclusion.reason
    has_rival = default in ranked and len(ranked) > 1
    if not (has_rival or (ranked and reason in (*_REPLACEABLE, Reason.FAILED_IN_ENGINE))):
        return None

    def is_ahead(one: SettingResult, other: SettingResult) -> bool:
        (median, low, _), (others_median, _, others_high) = served[one], served[other]
        return not any(closeness(median / others_median, low <= others_high))

    top = [each for each in ranked if not is_ahead(ranked[0], each)]
    gaining = [each for each in top if default not in served or is_ahead(each, default)]
    best = default if default in top else min(gaining, key=lambda each: bool(each.wrong_elsewhere))
    ties = (r for r in ranked if r is not best and not (is_ahead(r, best) or is_ahead(best, r)))
    return replace(found, best=best, tied_with=[each.name for each in ties])


def _with_earlier(found: Recommendation, evidence: Evidence) -> Recommendation:
    """The newest trials decide, but a gain is never given without the others of its kind."""
    best = found.best and found.best.verified
    assert best
    others = found.ranked if found.keeps_default else found.compared
    rivals = [each.verified for each in others if each.verified and each is not found.best]
    served: dict[str, dict[str, Trial]] = defaultdict(dict)
    for trial in evidence.every_trial:
        if trial.status == Status.OK:
            served[trial.verification_id][trial.flags] = trial
    earlier = []
    for by_flags, rival in itertools.product(served.values(), rivals):
        if {best.flags, rival.flags} <= set(by_flags):
            pair = (by_flags[best.flags], by_flags[rival.flags])
            if pair != (best, rival):
                earlier.append(pair)
    return replace(found, earlier=earlier)


def _by_kernels(found: Recommendation) -> Recommendation:
    timed = sorted(found.results, key=lambda each: (bool(each.exclusion), each.total_us))
    found = replace(found, results=timed)
    default, eligible = found.default, found.ranked
    if default and default.exclusion and default.exclusion.reason not in _REPLACEABLE:
        return found
    if default and not default.exclusion:
        found = replace(found, results=[_with_cancelling_cost(each, default) for each in timed])
        costs = (None, *Cost)
        gaining = [r for r in found.ranked if all(beats(r, default, cost) for cost in costs)]
        eligible = gaining or [default]
    reasons = {each.exclusion.reason for each in timed if each.exclusion}
    lacks_a_rival = not default and len(eligible) == 1 and Reason.NOT_MEASURED in reasons
    if not eligible or lacks_a_rival:
        return found
    top = [each for each in eligible if not beats(eligible[0], each, Cost.PLANNING)]
    best = min(top, key=_place_in_a_tie)
    rivals = [each for each in found.ranked if each is not best]
    if default and not default.exclusion and best.name != default.name:
        # A large error can hide any gap, but what is slower than the default is no alternative.
        rivals = [each for each in rivals if each.total_us < default.total_us]
    tied_with = [each.name for each in rivals if _ties(each, best)]
    return replace(found, best=best, tied_with=tied_with)


def _place_in_a_tie(result: SettingResult) -> tuple[bool, int, float]:
    with_its_error_us = result.total_us * (1 + (result.error or 0))
    return bool(result.wrong_elsewhere), result.setting.changes, with_its_error_us


def _with_cancelling_cost(result: SettingResult, default: SettingResult) -> SettingResult:
    if result.exclusion or not beats(result, default):
        return result
    cancelling = (cost for cost in Cost if not _is_faster(result, default, cost))
    return replace(result, cancelled_by=next(cancelling, None))


def beats(result: SettingResult, rival: SettingResult, cost: Cost | None = None) -> bool:
    """Whether it is faster by more than a tie, noise or an estimate's error, after a cost."""
    saved = 1 - 1 / _speedup(result, rival, cost)
    return _is_faster(result, rival, cost) and saved > error_of_the_gap(result, rival)


def _is_faster(result: SettingResult, rival: SettingResult, cost: Cost | None) -> bool:
    """By more than a tie or noise, if any estimates are taken as they are."""
    slowest_us = result.interval_us[1] + result.cost_us(cost)
    overlaps = rival.interval_us[0] + rival.cost_us(cost) <= slowest_us
    return not any(closeness(_speedup(result, rival, cost), overlaps))


def _speedup(result: SettingResult, rival: SettingResult, cost: Cost | None) -> float:
    return (rival.attention_us + rival.cost_us(cost)) / (result.attention_us + result.cost_us(cost))


def _ties(one: SettingResult, other: SettingResult) -> bool:
    """With planning, which is what settings are ranked by."""
    return not (beats(one, other, Cost.PLANNING) or beats(other, one, Cost.PLANNING))
