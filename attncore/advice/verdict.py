"""A recommendation in sentences."""

from dataclasses import replace

from attncore.advice.advise import Advice
from attncore.advice.engines.transformers import TRANSFORMERS
from attncore.advice.picks import NOT_MEASURED, NOT_TIMEABLE, REFUSED, Obstacle, Pick
from attncore.advice.steps import Step
from attncore.cases.parsers import size
from attncore.report import units
from attncore.result import Status

TIES_NAMED = 3
_SLOW_SETUP_US = 20_000  # far more than a first call takes if nothing is built for its shape


def stage_name(stage: str, diffusion: bool) -> str:
    return "denoising" if diffusion and stage == "prefill" else stage


def step_name(step: Step, diffusion: bool = False) -> str:
    stage, case = stage_name(step.stage, diffusion), next(iter(step.layers))
    if step.parts:
        return f"{step_name(step.parts[0])}, with {units.count(step.parts[1].batch, 'decode')}"
    if step.stage == "prefill" and step.batch == 1 and case.causal and case.seq_len < case.kv_len:
        return f"prefill of {size(case.seq_len)} tokens after {size(case.kv_len - case.seq_len)}"
    if step.stage == "prefill" and step.batch == 1 and case.causal:
        return f"prefill of {size(step.context)} tokens"
    shortest = min(case.key_lengths) if case.lengths else step.context
    lengths = " to ".join(map(size, sorted({shortest, step.context})))
    if step.stage == "decode" and case.seq_len > 1:
        stage = f"decode of {case.seq_len} tokens"
    return f"{stage}, batch {step.batch}, " + (
        f"{lengths} tokens" if diffusion else f"context {lengths}"
    )


def why_left_out(obstacle: Obstacle, diffusion: bool = False) -> str:
    where = f" on {step_name(obstacle.step, diffusion)}" if obstacle.step else ""
    if obstacle.status == REFUSED:
        return f"not offered here: {obstacle.reason}"
    if obstacle.status == NOT_TIMEABLE:
        return "attncore cannot time its kernels on this card"
    if obstacle.status == NOT_MEASURED:
        return f"{obstacle.backend} was not measured{where}"
    if obstacle.status == Status.UNSUPPORTED:
        return f"not timed{where}: {obstacle.reason}"
    if obstacle.status == Status.UNAVAILABLE:
        return f"{obstacle.backend} was unavailable: {obstacle.reason}"
    if obstacle.status == Status.APPROXIMATE:
        return f"{obstacle.backend} is approximate"
    return f"{obstacle.backend} has the status {obstacle.status}{where}"


def headline(advice: Advice, pick: Pick) -> str:
    if not pick.best:
        return "No recommendation"
    name = pick.best.setting.name
    if not advice.question.engine:
        return name
    keep = f"Keep {name}" if advice.captured else f"Keep the default, {name}"
    action = keep if pick.keeps_default else f"Use {name}"
    return ", ".join(filter(None, (action, proviso(advice, pick))))


def summary(advice: Advice, pick: Pick) -> str:
    """What follows the headline."""
    if not pick.best:
        return _why_none(advice, pick)
    said = _against_default(advice, pick) if pick.default else [_against_others(advice, pick)]
    if len(pick.measured) < len(pick.mix.steps):
        said.insert(0, f"From only {len(pick.measured)} of {len(pick.mix.steps)} steps.")
    if plan_us := max(time.plan_us for time in pick.best.times.values()):
        planning = f"up to {units.duration(plan_us)} of CPU time in a step, to plan its work"
        said.append(f"The advised choice also needs {planning}.")
        if _planning_rivals_the_gain(pick):
            said.append("That could cancel the gain, unless it overlaps with the GPU's work.")
    if setup_us := _setup_for_each_length(advice, pick):
        said.append(
            f"But sdpa's first call at each new length took {units.duration(setup_us)} or more, "
            "which is not counted."
        )
        said.append(
            "A growing cache has a new length for every token, so time your own program."
            if pick.mix.purpose == "generation"
            else "If your lengths vary, time your own program."
        )
    if not pick.default and (others := _runners_up(pick)):
        said.append(f"Next: {others}.")
    return " ".join(said)


def proviso(advice: Advice, pick: Pick) -> str | None:
    """In a few words, the warning in `summary` that could overturn a recommendation."""
    if _setup_for_each_length(advice, pick):
        return "if lengths repeat"
    if _planning_rivals_the_gain(pick):
        return "if its planning on the CPU overlaps with the GPU's work"
    if pick.default and _loses_eagerly(advice, pick):
        return "if the GPU is kept busy"
    return None


def _planning_rivals_the_gain(pick: Pick) -> bool:
    if not (pick.best and pick.default and pick.gain):
        return False
    more_planning = pick.best.total("plan_us") - pick.default.total("plan_us")
    return more_planning > (pick.default.total() - pick.best.total()) / 2


def _setup_for_each_length(advice: Advice, pick: Pick) -> float | None:
    """The least that a first call cost, where SDPA's kernel is built for each shape, as cuDNN's is.

    Only transformers gives SDPA new lengths all the time.
    """
    assert pick.best
    if advice.question.engine is not TRANSFORMERS or pick.best.backends != ["sdpa"]:
        return None
    rows = [advice.results[case].rows["sdpa"] for step in pick.best.times for case in step.layers]
    least: float = min(1000 * (row["setup_ms"] or 0) - (row["call_us"] or 0) for row in rows)
    return least if least >= _SLOW_SETUP_US else None


def gpu_time_saved(advice: Advice, pick: Pick) -> float | None:
    """As a share of a captured program's, if the advice is for the card that it ran on."""
    program = advice.captured
    if program and program.gpu_share and program.device == advice.card and pick.gain:
        return program.gpu_share * (1 - 1 / pick.gain)
    return None


def _time_unit(advice: Advice, pick: Pick) -> str:
    """What a setting's total time is for."""
    if advice.captured:
        return "over the captured calls"
    if len(pick.mix.steps) > 1:
        return "in an average step"
    return "in one pass through the model" if advice.question.diffusion else "in a step"


def percent(fraction: float) -> str:
    return f"{fraction:.1%}" if fraction < 0.1 else f"{fraction:,.0%}"


def _default_phrase(advice: Advice, pick: Pick) -> str:
    assert pick.default
    name, engine = pick.default.setting.name, advice.question.engine
    if advice.question.used == name or not engine:
        return f"{name}, which the program used"
    return f"{name}, the default of {engine.title} on this card"


def _why_none(advice: Advice, pick: Pick) -> str:
    steps, measured = len(pick.mix.steps), len(pick.measured)
    if pick.default and (obstacle := pick.default.obstacle):
        why = why_left_out(obstacle, advice.question.diffusion)
        said = f"Nothing can be compared with {_default_phrase(advice, pick)}: {why}."
        missing = obstacle.status == Status.UNAVAILABLE
        return f"{said} `attncore doctor` says how to install it." if missing else said
    failed = [
        each for each in pick.left_out if each.obstacle and each.obstacle.status != NOT_MEASURED
    ]
    if not measured and not failed:
        among = " with these backends" if advice.question.allowed else ""
        return f"Not measured: none of its steps has been timed{among}."
    if not measured:
        return "No allowed backend has a correct result for any of its steps."
    if pick.mix.weighted and measured < steps:
        return f"Only {measured} of its {steps} steps have a correct, timed result."
    return "No allowed backend has a correct result for every step; choose one for each stage."


def _against_default(advice: Advice, pick: Pick) -> list[str]:
    assert pick.best and pick.default
    best, default = pick.best, _default_phrase(advice, pick)
    unit = _time_unit(advice, pick)
    time = units.duration(best.total())
    if pick.default.obstacle:
        why = why_left_out(pick.default.obstacle, advice.question.diffusion)
        return [f"It replaces {default}: {why}.", f"Attention takes {time} {unit}."]
    if pick.keeps_default:
        others = [each for each in pick.ranked if each is not best]
        if not others:
            return [f"Attention takes {time} {unit}. No other setting has a time to compare."]
        rival = min(others, key=lambda each: each.total())
        margin = f"takes {percent(rival.total() / best.total() - 1)} longer"
        margin = "ties with it" if rival.setting.name in pick.tied_with else margin
        return [f"Attention takes {time} {unit}. The next best, {rival.setting.name}, {margin}."]
    before = pick.default.total()
    said = [
        f"Attention takes {percent(1 - best.total() / before)} less time than with {default}: "
        f"{time} against {units.duration(before)} {unit}."
    ]
    if saved := gpu_time_saved(advice, pick):
        said.append(f"That is about {percent(saved)} of the program's GPU time.")
    if pick.tied_with:
        said.append(f"It ties with {'; '.join(pick.tied_with[:TIES_NAMED])}.")
    if _loses_eagerly(advice, pick):
        said.append(
            "It gains only while the GPU is kept busy: with the host's time for each call, it is "
            "the slower of the two."
        )
    return said


def _loses_eagerly(advice: Advice, pick: Pick) -> bool:
    """A server hides the host's time behind CUDA graphs, and other programs may not."""
    assert pick.best and pick.default
    if (engine := advice.question.engine) and engine.serves:
        return False
    eager = advice.pick(replace(pick.mix, clock="call"))
    order = [outcome.setting.name for outcome in eager.ranked]
    best, default = pick.best.setting.name, pick.default.setting.name
    return best in order and default in order[: order.index(best)]


def _against_others(advice: Advice, pick: Pick) -> str:
    assert pick.best
    loss, step = pick.losses[pick.best.setting.name]
    where = step_name(step, advice.question.diffusion)
    worst = f"At worst {percent(loss)} slower than the best, at {where}."
    if len(pick.ranked) == 1:
        alone = "No other backend has a correct result for every step."
        return f"{alone} {worst}" if loss else alone
    if pick.mix.weighted:
        schedule = advice.question.schedule
        over = f"on {schedule.traffic.name} traffic" if schedule else "over the captured calls"
        verb = f"Tied with {', '.join(pick.tied_with)} for the" if pick.tied_with else "The"
        return f"{verb} least attention time {over}." + (f" {worst}" if loss else "")
    steps = len(pick.measured)
    if pick.tied_steps == steps:
        return "It ties with another backend on every step." + (f" {worst}" if loss else "")
    if loss:
        return worst
    if pick.tied_steps:
        return f"The fastest on {steps - pick.tied_steps} of {steps} steps, and tied on the rest."
    return "The fastest on every step." if steps == len(pick.mix.steps) else "The fastest on each."


def _runners_up(pick: Pick) -> str:
    assert pick.best
    said = []
    for other in [each for each in pick.ranked if each is not pick.best][:2]:
        name, longer = other.setting.name, other.total() / pick.best.total() - 1
        if not pick.mix.weighted:
            said.append(f"{name} (at worst {percent(pick.losses[name][0])})")
        else:
            said.append(
                f"{name} (a tie)" if name in pick.tied_with else f"{name} (+{percent(longer)})"
            )
    return ", ".join(said)
