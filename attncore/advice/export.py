"""Advice as plain data: the JSON table that is exported, and that every view is drawn from."""

from typing import Any

from attncore import __version__
from attncore.advice.advise import Advice, Pick
from attncore.advice.snippets import snippet
from attncore.advice.steps import BASELINE, Step
from attncore.backends.capabilities import generation_of
from attncore.cases.case import Case
from attncore.result import FAILURES, Status

Data = dict[str, Any]

_LEFT_OUT = (*FAILURES, Status.OOM, Status.APPROXIMATE)


def to_data(advice: Advice, clock: str = "device") -> Data:
    return {
        "attncore_version": __version__,
        "model": advice.model.name,
        "tensor_parallel": advice.usage.tensor_parallel,
        "card": advice.card,
        "clock": clock,
        "notes": [*advice.model.notes, *_decode_notes(advice)],
        "recommendations": [_recommendation(advice, pick) for pick in advice.picks()],
        "choices": [
            _choice(advice, step, case, clock) for step in advice.steps for case in step.layers
        ],
    }


def _decode_notes(advice: Advice) -> list[str]:
    """What a ranking of decode kernels on equal lengths leaves out."""
    cases = [case for step in advice.steps if step.stage == "decode" for case in step.layers]
    ranked = {name for case in cases for name in advice.ranking(case)}
    if not ranked or advice.on_cpu:
        return []
    notes = ["these decode batches have equal lengths, and skewed ones can have another winner"]
    if "attncore" in ranked:
        notes.append("on skewed lengths, attncore's kernel is several times slower than the best")
    if not ranked & {"flash3", "vllm-flash"}:
        notes.append("FlashAttention 3, the default of vLLM and SGLang, is not in this ranking")
    return notes


def _recommendation(advice: Advice, pick: Pick) -> Data:
    loss, step = pick.losses[pick.backend] if pick.backend else (None, None)
    planning = (advice.plan_us(s, pick.backend) for s in pick.measured) if pick.backend else ()
    return {
        "purpose": pick.purpose,
        "clock": pick.clock,
        "backend": pick.backend,
        "worst_loss": loss,
        "worst_at": _place(step) if step and loss else None,
        "most_plan_us_per_step": max(filter(None, planning), default=None),
        "steps": pick.steps,
        "measured_steps": len(pick.measured),
        "worst_loss_by_backend": {name: loss for name, (loss, _) in pick.losses.items()},
    }


def _choice(advice: Advice, step: Step, case: Case, clock: str) -> Data:
    ranking, found = advice.ranking(case, clock), advice.results.get(case)
    rows = {name: advice.results[case].rows[name] for name in advice.tried(case)}
    winner = next(iter(ranking), None)
    row = rows[winner] if winner else {}
    step_us = advice.step_us(step, clock)
    return _place(step) | {
        "window": case.window,
        "layers": step.layers[case],
        "heads_q": case.heads_q,
        "heads_kv": case.heads_kv,
        "head_dim": case.head_dim,
        "dtype": case.dtype,
        "page_size": case.page_size if step.stage == "decode" else None,
        "case_id": case.id,
        "measured": bool(rows),
        "backend": winner,
        "backend_version": row.get("backend_version"),
        "note": row.get("note"),
        "layer_us": ranking[winner] if winner else None,
        f"speedup_over_{BASELINE}": advice.margin(case, clock),
        "tied_with": advice.tied_with_winner(case, clock),
        "step_us": step_us,
        "token_us": step_us and step_us / step.tokens,
        "plan_us_per_step": row.get("plan_us"),
        "layer_us_by_backend": ranking,
        "failed": {n: r["status"] for n, r in rows.items() if r["status"] in _LEFT_OUT},
        "not_installed": [n for n, r in rows.items() if r["status"] == "unavailable"],
        "not_tried": advice.untried(case),
        "run_id": found and found["run_id"],
        "measured_at": found and found["measured_at"].isoformat(),
        "snippet": winner and snippet(winner, case, generation_of(row["capability"])),
    }


def _place(step: Step) -> Data:
    return {"stage": step.stage, "batch": step.batch, "context": step.context}
