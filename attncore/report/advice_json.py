"""Advice as JSON. docs/python.md describes its keys."""

import json
from dataclasses import asdict
from typing import Any

from attncore import __version__
from attncore.advice.advice import Advice
from attncore.advice.caches import CacheOption
from attncore.advice.engines.pytorch import BASELINE
from attncore.advice.rankings import CaseRanking
from attncore.advice.recommend import Recommendation
from attncore.advice.timing import Cost, SettingResult
from attncore.backends.series import Series
from attncore.report.snippets import snippet_for
from attncore.report.text import advice as words
from attncore.report.text import caveats
from attncore.report.text.advice_tables import limits_of_caches
from attncore.report.text.recommendation import headline, step_name, summary, why_left_out
from attncore.result import Status
from attncore.traffic.mixes import Traffic
from attncore.traffic.steps import Step

Data = dict[str, Any]

_OF_A_TRIAL = ("tokens_per_s", "ttft_ms", "tpot_ms", "engine_version", "cache_tokens", "kernels")


def advice_json(advice: Advice) -> str:
    question, schedule = advice.question, advice.question.plan.schedule
    data = {
        "attncore_version": __version__,
        "model": question.model.name,
        "tensor_parallel": question.deployment.tensor_parallel,
        "card": advice.card,
        "clock": question.deployment.usage.clock,
        "engine": question.engine.name,
        "engine_version": question.engine.version,
        "traffic": schedule and _traffic(schedule.traffic) | {"assumptions": words.traffic(advice)},
        "estimated": question.model.estimated,
        "notes": caveats.warnings(advice.caveats),
        "cautions": [*caveats.small_print(advice.caveats), *limits_of_caches(advice)],
        "recommendations": [_recommendation(each) for each in advice.recommendations],
        "caches": list(map(_cache, advice.caches)),
        "tiles": list(map(asdict, advice.tiles)),
        "choices": [_choice(advice, each) for each in advice.choices],
        "measured_settings": list(map(words.options_of, words.same_model(advice))),
    }
    return json.dumps(data, indent=2, allow_nan=False) + "\n"


def _traffic(traffic: Traffic) -> Data:
    return {
        "name": traffic.name,
        "requests": traffic.request_count,
        "mean_prompt": traffic.mean_prompt,
        "mean_output": traffic.mean_output,
        "cached_share": traffic.cached_share,
    }


def _recommendation(recommendation: Recommendation) -> Data:
    question, scenario = recommendation.question, recommendation.scenario
    best, default = recommendation.best, recommendation.default
    planning = [time.costs_us[Cost.PLANNING] for time in best.times.values()] if best else []
    measured = {s for each in recommendation.results if each.error is None for s in each.times}

    def step_us(result: SettingResult | None, step: Step) -> float | None:
        return result.times[step].us if result and result.times else None

    return {
        "purpose": scenario.purpose,
        "clock": scenario.clock,
        "headline": headline(recommendation),
        "summary": summary(recommendation),
        "setting": recommendation.setting,
        "setting_name": best and best.name,
        "backend": next(iter(best.backends), None) if best else None,
        "default": default and default.name,
        "verified": recommendation.verified,
        "estimated": recommendation.estimated,
        "error": recommendation.error,
        "keep_default": recommendation.keeps_default,
        "gain": recommendation.gain,
        "gpu_time_saved": recommendation.gpu_time_saved,
        "tied_with": recommendation.tied_with,
        "most_plan_us_per_step": max(planning, default=0) or None,
        "steps": len(scenario.steps),
        "measured_steps": len(measured),
        "settings": [_setting(result, question.diffusion) for result in recommendation.results],
        "step_times": [
            _place(step, question.diffusion)
            | {
                "share": None if question.program else step.weight,
                "default_us": step_us(default, step),
                "recommended_us": step_us(best, step),
            }
            for step in scenario.steps
        ],
    }


def _cache(cache: CacheOption) -> Data:
    other = cache.of_the_other_cache
    return {
        "kv_dtype": cache.kv_dtype,
        "kernel_error": cache.best.kernel_error,
        **_setting(cache.best, diffusion=False),
        "default": cache.default and _setting(cache.default, diffusion=False),
        "of_the_other_cache": other and _setting(other, diffusion=False),
    }


def _setting(result: SettingResult, diffusion: bool) -> Data:
    setting, trial = result.setting, result.verified
    return {
        "name": setting.name,
        "setting": None if setting.refusal or setting.harm else setting.flags or None,
        "changes": 0 if setting.is_default else setting.changes,
        "backends": result.backends,
        "attention_us": result.attention_us or None,
        "error": result.error,
        "plan_us_per_step": result.cost_us(Cost.PLANNING) or None,
        "verified": trial and {name: getattr(trial, name) for name in _OF_A_TRIAL},
        "cancelled_by": result.cancelled_by,
        "left_out": result.exclusion and why_left_out(result.exclusion, diffusion),
    }


def _choice(advice: Advice, choice: CaseRanking) -> Data:
    step, case, row = choice.step, choice.case, choice.row
    any_row = next(iter(choice.rows.values()), None)
    fields = ("window", "chunk", "mla", "heads_q", "heads_kv", "head_dim", "dtype", "kv_dtype")
    return _place(step, advice.question.diffusion) | {
        **{name: getattr(case, name) for name in fields},
        "skewed": case.ragged,
        "cross_keys": case.kv_len if choice.is_cross_attention else None,
        "layers": step.layers[case],
        "page_size": case.page_size if case.kind.paged else None,
        "case_id": case.id,
        "measured": bool(choice.rows),
        "backend": choice.backend,
        "backend_version": row.get("backend_version"),
        "note": row.get("note"),
        "layer_us": choice.us,
        f"speedup_over_{BASELINE}": choice.speedup,
        "tied_with": choice.tied_with,
        "step_us": choice.step_us,
        "token_us": choice.step_us / step.tokens
        if choice.step_us and not advice.question.program
        else None,
        "plan_us_per_step": row.get("plan_us"),
        "layer_us_by_backend": choice.times_us,
        "failed": choice.failed,
        "not_installed": [name for name in choice.rows if _not_installed(advice, choice, name)],
        "not_tried": choice.untried,
        "run_id": any_row and any_row["run_id"],
        "measured_at": any_row and any_row["measured_at"].isoformat(),
        "snippet": snippet_for(choice),
    }


def _not_installed(advice: Advice, choice: CaseRanking, name: str) -> bool:
    """A backend that cannot run on the device is unavailable too, even if it is installed."""
    backend = Series.parse(name).backend
    suits_device = backend is not None and not backend.device_refusal(advice.arch or 0)
    return choice.rows[name]["status"] == Status.UNAVAILABLE and suits_device


def _place(step: Step, diffusion: bool) -> Data:
    name = step_name(step, diffusion)
    return {"stage": step.stage, "batch": step.batch, "context": step.context, "name": name}
