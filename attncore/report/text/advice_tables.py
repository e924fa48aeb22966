"""Advice as tables of text."""

from collections.abc import Iterator
from dataclasses import dataclass

from attncore.advice.advice import Advice
from attncore.advice.engines.pytorch import BASELINE
from attncore.advice.rankings import CaseRanking
from attncore.advice.recommend import Recommendation
from attncore.advice.timing import Cost, SettingResult, StepTime, were_served_apart
from attncore.cases.parsers import size
from attncore.report import units
from attncore.report.text.recommendation import marked_name, stage_name, step_name, timed
from attncore.report.text.trials import FIGURES_KEY, figures_of, limits

_DASH = units.duration(None)


@dataclass(frozen=True)
class Table:
    headings: list[str]
    cells: list[list[str]]
    key: str = ""  # what the headings mean


def _table(rows: list[dict[str, str]], key: str = "") -> list[Table]:
    """None if there are no rows. A column with no figure is dropped."""
    blank = ("", _DASH)
    headings = [name for name in rows[0] if any(r[name] not in blank for r in rows)] if rows else []
    return [Table(headings, [[r[name] for name in headings] for r in rows], key)] if rows else []


def _time(of: SettingResult | StepTime, us: float | None) -> str:
    return f"est. {units.duration(us)}" if of.errors_us and us else units.duration(us)


def figures(recommendation: Recommendation) -> list[Table]:
    """The figures of each trial, the time of each setting, and that of each step."""
    question, steps = recommendation.question, recommendation.scenario.steps
    default, best = recommendation.default, recommendation.best
    trials = [
        {"verified in the engine": marked_name(question, result), **figures_of(result.verified)}
        for result in recommendation.results
        if result.verified
    ]
    default_us = default.attention_us if default and default.times else None
    settings = [
        {
            "setting": marked_name(question, result),
            "timed as": ", ".join(name for name in result.backends if name != result.name),
            "attention": _time(result, result.attention_us),
            "estimate's error": units.share(result.error),
            "relative speed": units.times(default_us and default_us / result.attention_us),
            "planning": _time(result, result.cost_us(Cost.PLANNING) or None),
        }
        for result in timed(recommendation)
    ]
    plans = any(result.cost_us(Cost.PLANNING) for result in timed(recommendation))
    key = "Planning: the host's time in each step, which is in no other column." if plans else ""
    compared = [result for result in (default, best) if result and result.times]
    by_step = [
        {
            "step": step_name(step, question.diffusion),
            "share of steps": "" if question.program else units.share(step.weight),
            **{r.name: _time(r.times[step], r.times[step].us) for r in compared},
        }
        for step in (steps if best and best.times and len(steps) > 1 else ())
    ]
    return _table(trials, FIGURES_KEY) + _table(settings, key) + _table(by_step)


def trade_offs(advice: Advice) -> list[Table]:
    """What is faster but changes the model's output, so that the choice is the user's."""
    return _caches(advice) + _tiles(advice)


def _tiles(advice: Advice) -> list[Table]:
    rows = [
        {
            "sliding tiles": f"window={option.window}",
            "clip, in tokens": "×".join(map(str, option.canvas)),
            "share of the work": units.share(option.share_of_work),
            "attention": units.duration(option.attention_us),
            "v the advised setting": units.times(option.gain),
            "kernel's error": units.share(option.error),
        }
        for option in advice.tiles
    ]
    key = (
        "attncore.integrations.diffusers.use_sliding_tiles(pipe, window=…) changes the picture, "
        "so it is never advised. The error is only the kernel's own, under that window. How far "
        "your clips change is not measured, nor the time to reorder their tokens."
    )
    return _table(rows, key)


def _caches(advice: Advice) -> list[Table]:
    rows = [
        {
            "cache": "FP8" if cache.kv_dtype else advice.question.deployment.dtype,
            "setting": marked_name(advice.question, each),
            "predicted attention": _time(each, each.attention_us or None),
            "verified tokens/s": f"{each.verified.tokens_per_s:,.0f}" if each.verified else _DASH,
            "tokens that fit": f"{each.verified.cache_tokens:,}" if each.verified else _DASH,
            "kernel's error": units.share(each.kernel_error),
        }
        for cache in advice.caches
        for each in cache.results
    ]
    key = (
        "An FP8 cache holds about twice the tokens. The error is the kernel's own, on the cache as "
        "it is stored. What FP8 does to the model's quality is not measured."
    )
    shown = (each.setting for cache in advice.caches for each in cache.results)
    for name, base in {each.name: each.built_on.name for each in shown if each.built_on}.items():
        key += f" The error of {name} includes {base}'s, on any prefills that it leaves to that."
    return _table(rows, " ".join([*limits_of_caches(advice), key]))


def limits_of_caches(advice: Advice) -> Iterator[str]:
    shown = [each for cache in advice.caches for each in cache.results]
    if were_served_apart(shown):
        yield (
            "The throughputs are from separate verifications, so their gap may come from a "
            "change in the host, and not from the cache."
        )
    yield from limits(each.verified for each in shown if each.verified)
    for each in shown:
        for backend in each.wrong_elsewhere:
            yield f"{each.name} runs {backend}, which was wrong on other lengths."


def fastest_by_case(advice: Advice) -> list[Table]:
    """It is for a program that calls its backends itself, once some case has been measured."""
    question = advice.question
    if not question.engine.takes_any_backend or not any(each.rows for each in advice.choices):
        return []
    unit, is_model = ("call", False) if question.program else ("layer", True)
    has_tokens = is_model and not question.diffusion
    rows = []
    for choice in advice.choices:
        step, context = choice.step, size(choice.step.context)
        nobody = "none is correct" if choice.failed else "none ran"
        token_us = choice.step_us / step.tokens if choice.step_us and has_tokens else None
        row = {
            "stage": stage_name(step.stage, question.diffusion),
            "fastest correct": choice.backend or (nobody if choice.rows else "not measured"),
            "batch": str(step.batch),
            "tokens" if question.diffusion else "context": (
                f"up to {context}" if choice.case.ragged else context
            ),
            f"{unit}s": ", ".join([str(step.layers[choice.case]), *_kind(choice)]),
            f"per {unit}": units.duration(choice.us),
            f"v {BASELINE}": units.times(choice.speedup),
            f"all {unit}s": units.duration(choice.step_us),
            "per token": units.duration(token_us),
            "planning": units.duration(choice.row.get("plan_us")),
            "next best": _runner_up(choice),
        }
        rows.append(row)
    clock = "eager call" if question.deployment.usage.eager else "device"
    key = f"By {clock} time. v {BASELINE}: times faster than PyTorch's own choice."
    if is_model:
        key += " All layers: attention alone, for one pass through the model on one GPU."
    return _table(rows, key)


def choice_name(choice: CaseRanking, diffusion: bool) -> str:
    return ", ".join([step_name(choice.step, diffusion), *_kind(choice)])


def _kind(choice: CaseRanking) -> list[str]:
    """What tells a case from the others of its step."""
    case = choice.case
    limits = {"window": case.window, "chunk": case.chunk}
    words = [f"{name} {size(keys)}" for name, keys in limits.items() if keys]
    words += ["cross-attention"] if choice.is_cross_attention else []
    return words + (["latent cache"] if case.mla else [])


def _runner_up(choice: CaseRanking) -> str:
    if len(choice.times_us) < 2:
        return ""
    (_, best_us), (name, time_us), *_ = choice.times_us.items()
    tie = " (a tie)" if name in choice.tied_with else ""
    return f"{name} +{units.percent(time_us / best_us - 1)}{tie}"
