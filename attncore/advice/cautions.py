"""What a reader should know before acting on advice."""

from collections import Counter
from collections.abc import Iterable, Sequence

from attncore.advice.advise import Advice
from attncore.advice.model import Model
from attncore.advice.picks import Pick
from attncore.advice.question import cases_of
from attncore.advice.steps import BASELINE
from attncore.report import units
from attncore.result import FAILURES, Status
from attncore.store.schema import Row

_FAILED = (*FAILURES, Status.OOM, Status.APPROXIMATE)


def failed(row: Row) -> bool:
    """Whether it ran, and is not ranked."""
    return row["status"] in _FAILED and not row["competes"]


def notes(advice: Advice) -> list[str]:
    """What changes the meaning of every figure. Each is a clause."""
    model = advice.question.model
    said = list(model.notes)
    if isinstance(model, Model) and model.estimated:
        said.append(
            "the totals are estimates, since some of this model's attention is not modelled"
        )
    engine = advice.question.engine
    if isinstance(model, Model) and model.image_masks and engine and engine.on_image_masks:
        said.append(f"this advice is for text alone; {engine.on_image_masks}")
    if advice.on_cpu:
        return [*said, "these times are a CPU's, and say nothing about a GPU"]
    if engine or advice.captured:
        return said
    rows = (step for step in advice.question.steps if step not in advice.question.traffic_steps)
    cases = [case for step in rows if step.stage == "decode" for case in step.layers]
    if ranked := {name for case in cases for name in advice.ranking(case)}:
        said.append(
            "in a row with one context, all requests have equal lengths; a real decode batch's "
            "lengths are skewed, and can have another winner"
        )
        if not ranked & {"flash3", "vllm-flash"}:
            said.append("FlashAttention 3, the default of vLLM and SGLang, is not in those decodes")
    return said


def cautions(advice: Advice, picks: Sequence[Pick]) -> list[str]:
    """What limits the figures. Each is a sentence."""
    model, question = advice.question.model, advice.question
    said = _about_engine(advice, picks) if question.engine else _about_rows(advice, picks)
    said += _about_kernels(advice)
    rows = [row for found in advice.results.values() for row in found.rows.values()]
    timed = [row for row in rows if row["competes"]]
    if rounded := [row["rel_error"] for row in timed if row["status"] == Status.APPROXIMATE]:
        error = units.share(max(filter(None, rounded), default=None))
        said.append(
            "On an FP8 cache, kernels that also round Q to FP8 are ranked, since servers run them. "
            f"Their error here is up to {error}."
        )
    if any(pick.mix.clock == "call" and pick.best for pick in picks) and not advice.on_cpu:
        said.append(
            "Eager times of small kernels are mostly the host's, and vary widely between runs."
        )
    forward = (found for case, found in advice.results.items() if not case.backward)
    methods = {row["timing_method"] for found in forward for row in found.rows.values()}
    serving = any(pick.best and pick.mix.purpose.startswith("serving") for pick in picks)
    if serving and methods & {"profiler", "events"}:
        said.append(
            "In some cases a backend could not be captured, so none was timed in a CUDA graph."
        )
    if any(row["other_processes"] for row in timed):
        said.append("Another process was using the card, so some times may be too long.")
    limit = model.max_context if isinstance(model, Model) else None
    steps = [*question.steps, *(step for pick in picks if pick.best for step in pick.mix.steps)]
    if limit and any(step.context > limit for step in steps):
        said.append(f"Some contexts are longer than the model's own {limit:,} tokens.")
    return said


def _about_engine(advice: Advice, picks: Sequence[Pick]) -> list[str]:
    engine = advice.question.engine
    assert engine
    used = dict.fromkeys(name for pick in picks for each in pick.ranked for name in each.backends)
    if not used:
        return []
    whole = "a whole server's throughput" if engine.serves else "the whole program's"
    said = [
        f"This is the time of attention kernels alone, and not {whole}.",
        f"Only what {engine.title} offers is compared, which leaves out attncore's own kernels.",
        f"Names, defaults and limits are those of {engine.title} {engine.version}.",
        *(engine.stand_ins[name] for name in used if name in engine.stand_ins),
        *engine.remarks(cases_of(advice.question.steps)),
    ]
    inference = (p.best for p in picks if p.mix.purpose in ("prefill", "generation"))
    if len({best.setting.name for best in inference if best}) > 1:
        said.append(
            "A model has one setting for both prefill and generation, so choose by the stage that "
            "takes more of your time."
        )
    return said


def _about_rows(advice: Advice, picks: Sequence[Pick]) -> list[str]:
    cases = [case for case in advice.cases if advice.tried(case)]
    rows = [advice.results[case].rows[name] for case in cases for name in advice.tried(case)]
    said = []
    if left_out := _tally(f"{row['backend']} is {row['status']}" for row in rows if failed(row)):
        said.append(f"Left out: {left_out}.")
    if untried := _tally(name for case in cases for name in advice.untried(case)):
        said.append(f"Not measured beside the others: {untried}.")
    absent: dict[str, dict[str, None]] = {}
    for row in rows:
        if row["status"] == Status.UNAVAILABLE:
            absent.setdefault(row["reason"] or "no reason was given", {})[row["backend"]] = None
    if absent:
        groups = "; ".join(f"{', '.join(names)} ({reason})" for reason, names in absent.items())
        said.append(f"Unavailable where this was measured: {groups}.")
    on_traffic = next((p for p in picks if p.mix.steps is advice.question.traffic_steps), None)
    if on_traffic and on_traffic.best:
        winners = (next(iter(advice.ranking(case)), None) for case in cases if not case.backward)
        compared = {each.setting.name for each in on_traffic.ranked}
        if others := [name for name in dict.fromkeys(winners) if name and name not in compared]:
            names = ", ".join(others)
            said.append(f"These win a row, but have no time on some step of the traffic: {names}.")
    paged = [case for case in cases if case.kind.paged]
    if any(advice.margin(case) for case in paged):
        said.append(f"On a paged cache, the time of {BASELINE} includes gathering the pages.")
    return said


def _about_kernels(advice: Advice) -> list[str]:
    if advice.question.engine:
        return []
    allowed, found = advice.question.allowed, advice.results.values()
    said = []
    if apart := _tally(
        n for each in found for n in each.timed_apart if not allowed or n in allowed
    ):
        said.append(f"Timed in another run than their rivals: {apart}.")
    if old := _tally(n for each in found for n in each.outdated if not allowed or n in allowed):
        said.append(f"Changed since they were timed, and left out: {old}.")
    return said


def _tally(names: Iterable[str]) -> str:
    counts = Counter(names).items()
    return ", ".join(f"{name} ({units.count(count, 'case')})" for name, count in counts)
