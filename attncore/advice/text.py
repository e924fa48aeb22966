"""Advice in words and cells, which the terminal and the page share."""

from collections import Counter
from collections.abc import Iterable

from attncore.advice.advise import Advice
from attncore.advice.export import Data
from attncore.advice.steps import BASELINE
from attncore.cases.parsers import size
from attncore.report import units

HEADINGS = (
    "stage",
    "fastest correct",
    "batch",
    "context",
    "layers",
    "per layer",
    f"v {BASELINE}",
    "all layers",
    "per token",
    "planning",
    "next best",
)
KEY = (
    f"v {BASELINE}: times faster than PyTorch's own choice. All layers: attention alone, for one "
    "step on one GPU. Per token: that, over the step's tokens. Planning: host time that recurs "
    "once a step, and is in no other column."
)
_CLOCKS = {"device": "device time", "call": "eager call time"}


def about(advice: Advice) -> str:
    model, degree, case = advice.model, advice.usage.tensor_parallel, advice.cases[0]
    first = model.layers[0]
    words = [f"{model.layer_count} layers", f"{first.heads[0]} query and {first.heads[1]} KV heads"]
    words += [f"head size {first.head_dim}", case.dtype]
    for layer in model.layers:
        if layer.window:
            words.append(f"a window of {layer.window:,} in {layer.count} layers")
    text = f"{model.name}: {', '.join(words)}."
    if degree > 1:
        copied = ", replicated" if degree > first.heads[1] else ""
        text += f" Each of {degree} GPUs has {case.heads_q} query and {case.heads_kv} KV{copied}."
    return text


def source(advice: Advice, clock: str) -> str:
    measured = advice.results.values()
    examples = sum(found.example for found in measured)
    whose = "a shipped example, not from this machine"
    if examples < len(measured):
        whose = "your runs"
        if examples:
            whose += f", and {units.count(examples, 'case')} of a shipped example"
    newest = max(found["measured_at"] for found in measured)
    timed = "CPU times, which say nothing about a GPU" if advice.on_cpu else _CLOCKS[clock]
    return f"Measured on {advice.card} ({whose}; {newest:%Y-%m-%d}), in {timed}."


def recommendation(pick: Data) -> str:
    """What follows the purpose and the backend's name."""
    measured, steps = pick["measured_steps"], pick["steps"]
    if not measured:
        return "Not measured: none of its steps has a correct, timed result for an allowed backend."
    if not pick["backend"]:
        return "No allowed backend has a correct result for every step; choose one for each stage."
    said = "The fastest on every step." if measured == steps else "The fastest on each."
    if at := pick["worst_at"]:
        said = f"At worst {_loss(pick['worst_loss'])} slower than the best, at {place(at)}."
    if measured < steps:
        said = f"From only {measured} of {steps} steps. {said}"
    if plan_us := pick["most_plan_us_per_step"]:
        said += f" It also plans for up to {units.duration(plan_us)} a step."
    if others := list(pick["worst_loss_by_backend"].items())[1:3]:
        said += f" Next: {', '.join(f'{name} ({_loss(loss)})' for name, loss in others)}."
    return said


def place(at: Data) -> str:
    window = f", window {size(at['window'])}" if at.get("window") else ""
    return f"{at['stage']}, batch {at['batch']}, context {size(at['context'])}{window}"


def cells(choice: Data) -> tuple[str, ...]:
    """The cells of one row of the table, in the order of HEADINGS."""
    nobody = "none is correct" if choice["failed"] else "none ran"
    others = list(choice["layer_us_by_backend"].items())[1:]
    runner_up = ""
    if others:
        name, gap = others[0][0], _loss(others[0][1] / choice["layer_us"] - 1)
        runner_up = f"{name} +{gap}"
        if name in choice["tied_with"]:
            runner_up += " (a tie)"
    window = f", window {size(choice['window'])}" if choice["window"] else ""
    return (
        choice["stage"],
        choice["backend"] or (nobody if choice["measured"] else "not measured"),
        str(choice["batch"]),
        size(choice["context"]),
        f"{choice['layers']}{window}",
        units.duration(choice["layer_us"]),
        units.times(choice[f"speedup_over_{BASELINE}"]),
        units.duration(choice["step_us"]),
        units.duration(choice["token_us"]),
        units.duration(choice["plan_us_per_step"]),
        runner_up,
    )


def cautions(advice: Advice, data: Data) -> list[str]:
    """What limits these figures, beyond the model's own notes."""
    choices = [choice for choice in data["choices"] if choice["measured"]]
    measured, limit = advice.results.values(), advice.model.max_context
    rows = [row for found in measured for row in found.rows.values() if row["status"] == "ok"]
    failed = _tally(f"{n} is {s}" for choice in choices for n, s in choice["failed"].items())
    untried = _tally(name for choice in choices for name in choice["not_tried"])
    absent = ", ".join(dict.fromkeys(n for choice in choices for n in choice["not_installed"]))
    serving = any(pick["clock"] == "call" and pick["backend"] for pick in data["recommendations"])
    said = []
    if failed:
        said.append(f"Left out, with the number of cases: {failed}.")
    if untried:
        said.append(f"Not measured beside the others, with the number of cases: {untried}.")
    if absent:
        said.append(f"Not installed where this was measured: {absent}.")
    if any(c["stage"] == "decode" and c[f"speedup_over_{BASELINE}"] for c in choices):
        said.append(
            f"In decode, {BASELINE} has no paged form: its time includes gathering the pages."
        )
    if serving:
        said.append(
            "Eager times of small kernels are mostly the host's, and vary widely between runs."
        )
    forward = [found for case, found in advice.results.items() if not case.backward]
    methods = {row["timing_method"] for found in forward for row in found.rows.values()}
    if serving and methods & {"profiler", "events"}:
        said.append(
            "In some cases a backend could not be captured, so none was timed in a CUDA graph."
        )
    if any(row["other_processes"] for row in rows):
        said.append("Another process was using the card, so some times may be too long.")
    if limit and any(step.context > limit for step in advice.steps):
        said.append(f"Some contexts are longer than the model's own {limit:,} tokens.")
    return said


def gap(advice: Advice) -> str | None:
    """What is missing, if anything."""
    if missing := len(advice.unmeasured):
        where = f" on {advice.card}" if advice.card else ""
        return f"Not measured{where}: {missing} of {len(advice.cases)} cases. Nothing is estimated."
    return None


def _loss(fraction: float) -> str:
    return f"{fraction:.1%}" if fraction < 0.1 else f"{fraction:,.0%}"


def _tally(names: Iterable[str]) -> str:
    return ", ".join(f"{name} ({count})" for name, count in Counter(names).items())
