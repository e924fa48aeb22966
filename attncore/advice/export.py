"""Advice as plain data: the JSON that is exported, and that every view is drawn from."""

from collections.abc import Sequence
from typing import Any

from attncore import __version__
from attncore.advice import verdict
from attncore.advice.advise import Advice
from attncore.advice.cautions import cautions, failed, notes
from attncore.advice.model import Model
from attncore.advice.picks import Outcome, Pick
from attncore.advice.snippets import snippet
from attncore.advice.steps import BASELINE, Step
from attncore.backends.capabilities import generation_of
from attncore.backends.table import BACKENDS
from attncore.cases.case import Case
from attncore.result import Status
from attncore.store.schema import Row

Data = dict[str, Any]


def to_data(advice: Advice, clock: str = "device", elsewhere: Sequence[Advice] = ()) -> Data:
    """`elsewhere` is the advice that other settings have, to point to."""
    question, picks = advice.question, advice.picks(clock)
    model, engine, schedule = question.model, question.engine, question.schedule
    rests_on_traffic = engine or any(pick.mix.steps is question.traffic_steps for pick in picks)
    traffic = None
    if schedule and rests_on_traffic:
        traffic = {"name": schedule.traffic.name, "assumptions": list(schedule.assumptions)}
    return {
        "attncore_version": __version__,
        "model": model.name,
        "tensor_parallel": question.usage.tensor_parallel,
        "card": advice.card,
        "clock": clock,
        "engine": engine and engine.name,
        "engine_version": engine and engine.version,
        "traffic": traffic,
        "estimated": isinstance(model, Model) and model.estimated,
        "notes": notes(advice),
        "cautions": cautions(advice, picks),
        "recommendations": [_recommendation(advice, pick) for pick in picks],
        "choices": [_choice(advice, step, case, clock) for step, case in advice.rows],
        "measured_settings": list(map(_settings_of, elsewhere)),
    }


def _settings_of(advice: Advice) -> Data:
    usage = advice.question.usage
    return {
        "card": advice.card,
        "tensor_parallel": usage.tensor_parallel,
        "engine": usage.engine,
        "traffic": usage.traffic and usage.traffic.name,
        "kv_dtype": usage.kv_dtype,
    }


def _recommendation(advice: Advice, pick: Pick) -> Data:
    best, default = pick.best, pick.default
    loss, worst = pick.losses[best.setting.name] if best else (None, None)
    planning = [time.plan_us for time in best.times.values()] if best else []

    def step_us(outcome: Outcome | None, step: Step) -> float | None:
        return outcome.times[step].us if outcome and step in outcome.times else None

    return {
        "purpose": pick.mix.purpose,
        "clock": pick.mix.clock,
        "headline": verdict.headline(advice, pick),
        "summary": verdict.summary(advice, pick),
        "setting": (best and best.setting.text) or None,
        "setting_name": best and best.setting.name,
        "backend": best and best.backends[0],
        "default": default and default.setting.name,
        "keep_default": pick.keeps_default,
        "gain": pick.gain,
        "gpu_time_saved": verdict.gpu_time_saved(advice, pick),
        "tied_with": pick.tied_with,
        "worst_loss": loss,
        "worst_at": _place(worst) if worst and loss else None,
        "most_plan_us_per_step": max(planning, default=0) or None,
        "steps": len(pick.mix.steps),
        "measured_steps": len(pick.measured),
        "worst_loss_by_backend": {name: loss for name, (loss, _) in pick.losses.items()},
        "settings": [_setting(advice, pick, each) for each in (*pick.ranked, *pick.left_out)],
        "step_times": [
            _place(step)
            | {
                "name": verdict.step_name(step, advice.question.diffusion),
                "share": step.weight if pick.mix.weighted and not advice.captured else None,
                "default_us": step_us(default, step),
                "recommended_us": step_us(best, step),
            }
            for step in pick.mix.steps
        ],
    }


def _setting(advice: Advice, pick: Pick, outcome: Outcome) -> Data:
    obstacle, timed = outcome.obstacle, not outcome.obstacle and pick.mix.weighted
    return {
        "name": outcome.setting.name,
        "setting": outcome.setting.text or None,
        "changes": outcome.setting.changes,
        "backends": outcome.backends,
        "attention_us": outcome.total() if timed else None,
        "plan_us_per_step": outcome.total("plan_us") or None if timed else None,
        "left_out": obstacle and verdict.why_left_out(obstacle, advice.question.diffusion),
    }


def _choice(advice: Advice, step: Step, case: Case, clock: str) -> Data:
    ranking, found = advice.ranking(case, clock), advice.results.get(case)
    rows = {name: advice.results[case].rows[name] for name in advice.tried(case)}
    winner = next(iter(ranking), None)
    row = rows[winner] if winner else {}
    step_us = advice.step_us(step, clock)
    cross = not case.causal and not case.kind.paged and 1 < case.seq_len != case.kv_len
    return _place(step) | {
        "name": verdict.step_name(step, advice.question.diffusion),
        "skewed": case.ragged,
        "window": case.window,
        "chunk": case.chunk,
        "cross_keys": case.kv_len if cross else None,
        "mla": case.mla,
        "layers": step.layers[case],
        "heads_q": case.heads_q,
        "heads_kv": case.heads_kv,
        "head_dim": case.head_dim,
        "dtype": case.dtype,
        "kv_dtype": case.kv_dtype,
        "page_size": case.page_size if case.kind.paged else None,
        "case_id": case.id,
        "measured": bool(rows),
        "backend": winner,
        "backend_version": row.get("backend_version"),
        "note": row.get("note"),
        "layer_us": ranking[winner] if winner else None,
        f"speedup_over_{BASELINE}": advice.margin(case, clock),
        "tied_with": advice.tied_with_winner(case, clock),
        "step_us": step_us,
        "token_us": step_us / step.tokens if step_us and not advice.captured else None,
        "plan_us_per_step": row.get("plan_us"),
        "layer_us_by_backend": ranking,
        "failed": {name: each["status"] for name, each in rows.items() if failed(each)},
        "not_installed": [name for name, each in rows.items() if _not_installed(each)],
        "not_tried": advice.untried(case),
        "run_id": found and found["run_id"],
        "measured_at": found and found["measured_at"].isoformat(),
        "snippet": winner and snippet(winner, case, generation_of(row["capability"])),
    }


def _not_installed(row: Row) -> bool:
    """A backend that cannot run on the device is unavailable too, even if it is installed."""
    backend = BACKENDS.get(row["backend"].partition(":")[0])
    lacks_device = backend and backend.device_refusal(generation_of(row["capability"]))
    return row["status"] == Status.UNAVAILABLE and not lacks_device


def _place(step: Step) -> Data:
    return {"stage": step.stage, "batch": step.batch, "context": step.context}
