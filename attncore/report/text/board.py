"""A recommendation in few words, for the cells of the board of models."""

from attncore.advice.recommend import Recommendation
from attncore.report import units
from attncore.report.text.recommendation import (
    attention_saved,
    earlier_lead,
    possible_saving,
    smaller_error_that_decided,
    throughput_lead,
    time_unit,
    why_none,
    why_undecided,
)
from attncore.report.units import percent
from attncore.traffic.schedule import Schedule


def traffic(schedule: Schedule) -> str:
    """Its name, which alone would mislead where the model's context rejects requests."""
    name = f"{schedule.traffic.name} traffic"
    offered, served = schedule.traffic.request_count, schedule.served.request_count
    if any(each.kind == "no_request_fits" for each in schedule.assumptions):
        return f"{name}, if its context is extended"
    if served < offered:
        return f"{name}, only the {served:,} of {offered:,} requests that fit its context"
    return name


def gain(recommendation: Recommendation) -> str:
    """Over the default."""
    best, default = recommendation.best, recommendation.default
    if not best or recommendation.keeps_default:
        return "–"
    if not default:
        return "there is no default"
    if default.exclusion:
        return "the default is left out"
    if recommendation.verified and best.verified and default.verified:
        return f"{throughput_lead(best.verified, default.verified)} tokens/s"
    counts_first_calls = recommendation.scenario.lengths == "growing" and default.first_call_us
    counted = ", counting a first call at each length" if counts_first_calls else ""
    return f"{attention_saved(best, default)} less attention time{counted}"


def beside_the_gain(recommendation: Recommendation) -> str:
    """A gain that an estimate or a trial leaves open, and what earlier verifications gave."""
    if (best := recommendation.best) and (rival := recommendation.may_be_faster):
        less = possible_saving(rival, best, "less attention time")
        return f"{rival.name} may take {less}, but that is within the error"
    default = recommendation.default
    if not (recommendation.verified and best and default):
        return ""
    leader = recommendation.ranked[0] if recommendation.keeps_default else best
    parts = []
    if leader is not best:
        assert leader.verified and default.verified
        lead = throughput_lead(leader.verified, default.verified)
        why = why_undecided(leader.verified, default.verified)
        parts.append(f"{leader.name} served {lead}, but that is {why}")
    if earlier := earlier_lead(recommendation, leader, default):
        parts.append(f"when verified earlier, {earlier}")
    return "; ".join(parts)


def evidence(recommendation: Recommendation) -> tuple[str, str]:
    """How we know, and the advised setting's own figure."""
    question, best = recommendation.question, recommendation.best
    if not best:
        return why_none(question, recommendation), ""
    risk = "; a kernel of it was wrong on other lengths" if best.wrong_elsewhere else ""
    if recommendation.verified and (trial := best.verified):
        engine = f"{question.engine.title} {trial.engine_version}"
        at_once = units.count(trial.batch or 0, "request")
        figure = f"{trial.tokens_per_s:,.0f} output tokens/s, at {at_once}{risk}"
        trials = recommendation.newest_trials
        if held_back := [each.setting for each in trials if each.waited_for_the_host]:
            figure += f"; the host's CPU held back {units.listed(held_back)}"
        if any(each.ran_other_kernels for each in trials):
            figure += "; ATTNCORE was another version"
        return f"Verified in {engine}", figure
    time = f"{units.duration(best.attention_us)} {time_unit(question, recommendation)}"
    # A batch is sized for its card, so two cards' times may be of different work.
    batches = [step.batch for step in recommendation.scenario.steps if step.stage == "decode"]
    if question.engine.serves and batches:
        time += f", at up to {units.count(max(batches), 'request')}"
    time += risk
    if recommendation.error is not None:
        is_alone = recommendation.keeps_default and not recommendation.may_be_faster
        error = best.error if is_alone and best.error else recommendation.error
        how = f"Estimated, with a mean error of {percent(error)}"
        if (left := smaller_error_that_decided(recommendation)) is not None:
            how += f", or {percent(left)} without the steps that both settings run alike"
        return how, time
    is_direct = question.engine.takes_any_backend
    return "Measured" if is_direct else "Predicted from kernels' times", time
