"""A recommendation in sentences."""

from attncore.advice.calls import Exclusion, Reason
from attncore.advice.question import Question
from attncore.advice.recommend import Recommendation
from attncore.advice.timing import Cost, SettingResult, error_of_the_gap
from attncore.analysis.statistics import closeness
from attncore.cases.parsers import size
from attncore.report import units
from attncore.report.units import percent
from attncore.result import Status
from attncore.store.trials import Trial
from attncore.traffic.steps import Step

TIES_NAMED = 3
_COSTS = {
    Cost.PLANNING: "the host's time to plan each step",
    Cost.LAUNCHES: "the host's time to launch each call",
    Cost.FIRST_CALLS: "its first call at each new length",
}
_EXCLUSIONS = {
    Reason.REFUSED: "not offered here: {detail}",
    Reason.HARMFUL: "never advised here: {detail}",
    Reason.FAILED_IN_ENGINE: "it failed in the engine: {detail}",
    Reason.INEXACT_ON_GRID: "{backend} is {detail} on a step of the grid",
    Reason.OUTSIDE_GRID: (
        "its time is not estimated, since {step} is outside the range that the grid covers for "
        "{backend}"
    ),
    Reason.NOT_TIMEABLE: "attncore cannot time its kernels on this card",
    Reason.NOT_MEASURED: "not measured on every step",
    Status.UNSUPPORTED: "not timed on {step}: {detail}",
    Status.UNAVAILABLE: "{backend} was unavailable: {detail}",
    Status.APPROXIMATE: "{backend} is approximate",
}


def stage_name(stage: str, diffusion: bool) -> str:
    return "denoising" if diffusion and stage == "prefill" else stage


def step_name(step: Step, diffusion: bool = False) -> str:
    stage, case = stage_name(step.stage, diffusion), next(iter(step.layers))
    if step.parts:
        return f"{step_name(step.parts[0])}, with {units.count(step.parts[1].batch, 'decode')}"
    if step.beside_a_prefill:
        return f"{units.count(step.batch, 'decode')} beside a short prefill"
    if step.stage == "prefill" and step.batch == 1 and case.causal and case.seq_len < case.kv_len:
        return f"prefill of {size(case.seq_len)} tokens after {size(case.kv_len - case.seq_len)}"
    if step.stage == "prefill" and step.batch == 1 and case.causal:
        return f"prefill of {size(step.context)} tokens"
    shortest = min(case.key_lengths) if case.lengths else step.context
    lengths = " to ".join(map(size, sorted({shortest, step.context})))
    if step.stage == "decode" and case.seq_len > 1:
        stage = f"decode of {case.seq_len} tokens"
    extent = f"{lengths} tokens" if diffusion else f"context {lengths}"
    return f"{stage}, batch {step.batch}, {extent}"


def purpose(recommendation: Recommendation) -> str:
    words, engine = recommendation.scenario.purpose, recommendation.question.engine
    how = ""
    if recommendation.estimated:
        how = " (estimated)"
    elif recommendation.best and not engine.takes_any_backend:
        how = " (verified)" if recommendation.verified else " (predicted)"
    return f"{words[0].upper()}{words[1:]} in {engine.title}{how}"


def headline(recommendation: Recommendation) -> str:
    if not (best := recommendation.best):
        return "No recommendation"
    if not recommendation.keeps_default:
        return f"Use {best.name}"
    if rival := recommendation.may_be_faster:
        return f"Keep the default, {best.name}, until {rival.name} is measured"
    if recommendation.default_was_used:
        return f"Keep {best.name}"
    is_captured = recommendation.question.program is not None
    return f"{'Use' if is_captured else 'Keep'} the default, {best.name}"


def marked_name(question: Question, result: SettingResult) -> str:
    if not result.setting.is_default:
        return result.name
    return f"{result.name} ({'used' if _was_used(question, result) else 'default'})"


def why_left_out(exclusion: Exclusion, diffusion: bool) -> str:
    template = _EXCLUSIONS.get(exclusion.reason, "{backend} has the status {status} on {step}")
    if exclusion.reason == Reason.OUTSIDE_GRID and exclusion.detail:
        template += ", which is {detail} on a longer step"
    return template.format(
        backend=exclusion.backend,
        detail=exclusion.detail,
        status=exclusion.reason,
        step=exclusion.step and step_name(exclusion.step, diffusion),
    )


def exclusions(recommendation: Recommendation) -> list[str]:
    """The settings that are left out, with one line for each reason."""
    if not any(result.times or result.verified for result in recommendation.results):
        return []
    names: dict[str, list[str]] = {}
    for result in shown(recommendation):
        if result.exclusion:
            why = why_left_out(result.exclusion, recommendation.question.diffusion)
            names.setdefault(why, []).append(result.name)
    return [f"{'; '.join(some)}: {why}." for why, some in names.items()]


def shown(recommendation: Recommendation) -> list[SettingResult]:
    """The advised setting first. Of those that change two things, only it and its ties."""
    best, named = recommendation.best, recommendation.tied_with[:TIES_NAMED]
    others = (result for result in recommendation.results if result is not best)
    kept = [result for result in others if result.setting.changes < 2 or result.name in named]
    kept.sort(key=lambda result: (bool(result.exclusion), result.total_us))
    return [best, *kept] if best else kept


def timed(recommendation: Recommendation) -> list[SettingResult]:
    """Those whose predicted times are shown. The default's are, even if it is left out."""
    results = (result for result in shown(recommendation) if result.times)
    return [result for result in results if result.setting.is_default or not result.exclusion]


def summary(recommendation: Recommendation) -> str:
    """What follows the headline."""
    question, best, default = recommendation.question, recommendation.best, recommendation.default
    if not best:
        return why_none(question, recommendation)
    if recommendation.verified:
        return _throughput(question, recommendation, best)
    unit, time = time_unit(question, recommendation), units.duration(best.attention_us)
    if default is None or default is best:
        sentences = [f"Attention takes {time} {unit}.", _next_best(recommendation, best)]
    elif default.exclusion:
        why = why_left_out(default.exclusion, question.diffusion)
        against = f", against {units.duration(default.attention_us)}" if default.times else ""
        sentences = [f"It replaces {_default(question, default)}, which is left out ({why})."]
        sentences.append(f"Attention takes {time} {unit}{against}.")
    else:
        sentences = [
            f"Attention takes {attention_saved(best, default)} less time "
            f"than with {_default(question, default)}: "
            f"{time} against {units.duration(default.attention_us)} {unit}."
        ]
        saved = percent(1 - best.total_us / default.total_us)
        if best.cost_us(Cost.PLANNING) and saved != attention_saved(best, default):
            sentences.append(f"With {_COSTS[Cost.PLANNING]}, that is {saved} less.")
        if share := recommendation.gpu_time_saved:
            sentences.append(f"That is about {percent(share)} of the program's GPU time.")
        if close := "; ".join(recommendation.tied_with[:TIES_NAMED]):
            verb = "cannot be told from" if recommendation.estimated else "ties with"
            sentences.append(f"It {verb} {close}.")
    errors = [
        f"{percent(each.error)} for {each.name}"
        for each in recommendation.compared
        if each.error is not None
    ]
    if errors:
        off = " and ".join(errors)
        calls = [call for each in recommendation.compared for call in each.calls.values()]
        is_all = all(call.error is not None for call in calls)
        sentences.append(f"{'Times' if is_all else 'Some times'} are estimated.")
        sentences.append(f"Going by similar held-out steps, the total's error is {off}.")
    if (left := smaller_error_that_decided(recommendation)) is not None:
        rest = f"it is {percent(left)}" if left else "nothing is estimated"
        sentences.append(f"Without the steps that both run alike, {rest}.")
    if recommendation.scenario.lengths == "growing" and default and default.first_call_us:
        sentences.append(
            f"The time of {default.name} includes {units.duration(default.first_call_us)} for its "
            "first call at a new length, which a growing cache has at every token."
        )
    return " ".join(sentences)


def attention_saved(result: SettingResult, rival: SettingResult) -> str:
    return percent(1 - result.attention_us / rival.attention_us)


def possible_saving(rival: SettingResult, best: SettingResult, less: str) -> str:
    """The figure that is within the error. It counts planning, if the rival needs more of that."""
    if rival.cost_us(Cost.PLANNING) > best.cost_us(Cost.PLANNING):
        return f"{percent(1 - rival.total_us / best.total_us)} {less} with planning"
    return f"{attention_saved(rival, best)} {less}"


def smaller_error_that_decided(recommendation: Recommendation) -> float | None:
    """None unless a change is advised for a gain that is within the totals' error."""
    if not recommendation.error or recommendation.keeps_default or not recommendation.gain:
        return None
    left = error_of_the_gap(*recommendation.compared)
    return left if left < 1 - 1 / recommendation.gain <= recommendation.error else None


def _throughput(question: Question, recommendation: Recommendation, best: SettingResult) -> str:
    trial, default = best.verified, recommendation.default
    assert trial and trial.tokens_per_s and default
    sentences = [
        f"{question.engine.title} {trial.engine_version} served {trial.tokens_per_s:,.0f} output "
        f"tokens/s with it, at {units.count(trial.batch or 0, 'request')} at once."
    ]
    leads = []
    for rival in recommendation.ranked:
        if rival is best or not rival.verified:
            continue
        lead = f"{throughput_lead(trial, rival.verified)} than with {marked_name(question, rival)}"
        if rival.name in recommendation.tied_with:
            lead += f", which is {why_undecided(trial, rival.verified)}"
        leads.append(lead)
    sentences += [f"That is {'; and '.join(leads)}."] if leads else []
    earlier = (
        earlier_lead(recommendation, best, rival, f" than {marked_name(question, rival)}")
        for rival in recommendation.results
    )
    if ranges := "; and ".join(filter(None, earlier)):
        sentences.append(f"When verified earlier, it served {ranges}.")
    if default.exclusion:
        why = why_left_out(default.exclusion, question.diffusion)
        sentences.append(f"It replaces {_default(question, default)}, which is left out ({why}).")
    share = units.share(trial.attention_share)
    return " ".join([*sentences, f"Attention took {share} of a decode step."])


def throughput_lead(trial: Trial, rival: Trial) -> str:
    """In tokens per second."""
    ratio = trial.throughput_over(rival)
    return f"{percent(abs(ratio - 1))} {'more' if ratio >= 1 else 'fewer'}"


def why_undecided(trial: Trial, rival: Trial) -> str:
    """A wide gap is left undecided only if the ranges of the two trials' repeats overlap."""
    ratio = trial.throughput_over(rival)
    is_narrow, _ = closeness(max(ratio, 1 / ratio), False)
    return "too close to call" if is_narrow else "within the spread of the repeats"


def earlier_lead(
    recommendation: Recommendation, result: SettingResult, rival: SettingResult, than: str = ""
) -> str:
    """Its range over the earlier verifications that served both, or nothing if there are none.

    It names its own limits, since the advice's warnings are about the newest trials.
    """
    if not (pairs := recommendation.served_earlier(result, rival)):
        return ""
    least, most = throughput_lead(*pairs[0]), throughput_lead(*pairs[-1])
    lead = least if least == most else f"from {least} to {most}"
    newest_code = {trial.code_id for trial in recommendation.newest_trials}
    holds_by_limit = {
        "with another version of attncore": [
            any(trial.code_id not in newest_code for trial in pair) for pair in pairs
        ],
        "on a host whose CPU held the engine back": [
            any(trial.waited_for_the_host for trial in pair) for pair in pairs
        ],
    }
    limits = [
        limit if all(holds) else f"partly {limit}"
        for limit, holds in holds_by_limit.items()
        if any(holds)
    ]
    return f"{lead}{than}" + (f" ({', '.join(limits)})" if limits else "")


def _next_best(recommendation: Recommendation, best: SettingResult) -> str:
    if not (rival := recommendation.next_best):
        return "No other setting has a time to compare."
    if rival.cancelled_by:
        saved = attention_saved(rival, best)
        return f"{rival.name} takes {saved} less, but {_COSTS[rival.cancelled_by]} cancels that."
    if rival is recommendation.may_be_faster:
        less = possible_saving(rival, best, "less")
        return f"{rival.name} may be faster: it takes {less}, but that is within the error."
    if rival.calls.keys() == best.calls.keys() and rival.name in recommendation.tied_with:
        return f"{rival.name} is timed on the same kernels in these steps."
    if rival.name in recommendation.tied_with and rival.error is not None:
        gap = percent(abs(1 - rival.attention_us / best.attention_us))
        side = "less" if rival.attention_us < best.attention_us else "more"
        return f"{rival.name} takes {gap} {side}, which is too close for an estimate to tell."
    if rival.name in recommendation.tied_with:
        return f"The next best, {rival.name}, ties with it."
    if rival.total_us < best.total_us:
        return f"{rival.name} needs less planning, but its kernels are not clearly faster."
    plans = rival.cost_us(Cost.PLANNING) or best.cost_us(Cost.PLANNING)
    longer = percent(rival.total_us / best.total_us - 1)
    return (
        f"The next best, {rival.name}, takes {longer} longer{', with planning' if plans else ''}."
    )


def why_none(question: Question, recommendation: Recommendation) -> str:
    if question.blocked:
        return "Nothing is advised for this model, for the reason that is noted."
    default, results = recommendation.default, recommendation.results
    reasons = {result.exclusion.reason for result in results if result.exclusion}
    if default and default.exclusion and default.exclusion.reason != Reason.NOT_MEASURED:
        why = why_left_out(default.exclusion, question.diffusion)
        return f"Nothing can be compared with {_default(question, default)}: {why}."
    if not default and recommendation.ranked:
        return f"Only {recommendation.ranked[0].name} has a time, and its rivals were not measured."
    if not results or reasons & {Reason.NOT_MEASURED, Reason.OUTSIDE_GRID}:
        return "Not all of its steps have been measured."
    return "No allowed backend has a correct result for every step."


def time_unit(question: Question, recommendation: Recommendation) -> str:
    if question.program:
        return "over the captured calls"
    if len(recommendation.scenario.steps) > 1:
        return "in an average step"
    return "in one pass through the model" if question.diffusion else "in a step"


def _default(question: Question, default: SettingResult) -> str:
    if _was_used(question, default):
        return f"{default.name}, which the program used"
    return f"{default.name}, the default of {question.engine.title} on this card"


def _was_used(question: Question, result: SettingResult) -> bool:
    return question.program is not None and question.program.used == result.name
