"""Advice in words and cells, which the terminal and the page share."""

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from attncore.advice.advise import Advice
from attncore.advice.captured import Captured
from attncore.advice.engines import ENGINES
from attncore.advice.export import Data
from attncore.advice.model import Layer, Model
from attncore.advice.question import cases_of, engines_for
from attncore.advice.steps import BASELINE
from attncore.advice.verdict import percent, stage_name
from attncore.cases.parsers import size
from attncore.report import units

NO_SNIPPET = (
    "There is no script for your own kernels, for plug-ins, or for this backend on this case."
)
_CLOCKS = {"device": "device time", "call": "eager call time"}
_ORIGINS = {
    "measured": "your runs",
    "imported": "an imported run",
    "file": "a results file",
    "example": "a shipped example",
}


@dataclass(frozen=True)
class Table:
    rows: list[dict[str, str]]  # each has every heading
    key: str = ""  # what the headings mean

    @property
    def headings(self) -> list[str]:
        return list(self.rows[0])

    @property
    def cells(self) -> list[list[str]]:
        return [list(row.values()) for row in self.rows]


def about(advice: Advice) -> str:
    model, usage = advice.question.model, advice.question.usage
    if isinstance(model, Captured):
        calls, kinds = sum(model.calls.values()), len(model.calls)
        text = (
            f"{model.name}: {units.count(calls, 'attention call')} in {units.count(kinds, 'case')}"
        )
        if model.gpu_share:
            text += f", which took {percent(model.gpu_share)} of the program's GPU time"
        return f"{text}."
    cases = cases_of(advice.question.steps)
    dtype = cases[0].dtype + (", with an FP8 cache" if any(c.kv_dtype for c in cases) else "")
    text = f"{model.name}: {'; '.join(map(_layer, model.layers))}; {dtype}."
    if (degree := usage.tensor_parallel) > 1:
        first = model.layers[0]
        queries, keys = first.heads_per_gpu(degree)
        copied = ", replicated" if degree > first.heads[1] else ""
        cache = "the whole latent cache" if first.latent else f"{keys} KV{copied}"
        text += f" Each of {degree} GPUs has {queries} query heads and {cache}."
    elif (usual := model.usual_tensor_parallel or 1) > 1:
        text += f" This is for one GPU; its usual tensor-parallel degree is {usual}."
    return text


def _layer(layer: Layer) -> str:
    queries, keys = layer.heads
    heads = f"{queries} heads" if queries == keys else f"{queries} query and {keys} KV heads"
    sizes = f"{layer.head_dim}/{layer.head_dim_v}" if layer.head_dim_v else layer.head_dim
    features = {
        "MLA": layer.latent,
        f"cross-attention to {layer.cross_keys} prompt tokens": layer.cross_keys,
        f"a window of {layer.window or 0:,}": layer.window,
        f"chunks of {layer.chunk or 0:,}": layer.chunk,
        "sinks": layer.sinks,
        "a softcap": layer.softcap,
    }
    has = " and ".join(name for name, present in features.items() if present)
    text = f"{units.count(layer.count, 'layer')} of {heads} of size {sizes}"
    return f"{text}, with {has}" if has else text


def source(advice: Advice, clock: str) -> str:
    measured = advice.results.values()
    origins = Counter(found.origin for found in measured)
    whose = ", and ".join(
        f"{units.count(origins[origin], 'case')} of {name}" if len(origins) > 1 else name
        for origin, name in _ORIGINS.items()
        if origin in origins
    )
    if "measured" not in origins:
        whose += ", not from this machine"
    newest = max(found["measured_at"] for found in measured)
    timed = "CPU times, which say nothing about a GPU" if advice.on_cpu else _CLOCKS[clock]
    return f"Measured on {advice.card} ({whose}; {newest:%Y-%m-%d}), in {timed}."


def gap(advice: Advice) -> str | None:
    """What is missing, if anything."""
    if not (missing := advice.unmeasured):
        return None
    question, where = advice.question, f" on {advice.card}" if advice.card else ""
    text = f"Not measured{where}: {len(missing)} of {len(advice.cases)} cases"
    if question.engine and question.engine.serves:
        return f"{text}. Nothing is estimated, and measuring them takes an NVIDIA GPU."
    on_traffic = [case for step in question.traffic_steps for case in step.layers]
    if on_traffic and all(map(advice.tried, on_traffic)):
        cases = units.count(len(missing), "case")
        return f"The traffic was measured{where}, but not {cases} with equal lengths."
    return f"{text}. Nothing is estimated."


def purpose(advice: Advice, pick: Data) -> str:
    """What a recommendation is for, as a heading."""
    engine = advice.question.engine
    text = str(pick["purpose"]).capitalize()
    return f"{text} with {engine.title}" if engine else text


def engine_hint(advice: Advice) -> str | None:
    if advice.question.engine:
        return None
    *others, last = engines_for(advice.question.model)
    names = f"{', '.join(others)} or {last}" if others else last
    return f"For a setting to paste, add --engine {names}."


def label(settings: Data) -> str:
    """One of `measured_settings`, in words."""
    engine, traffic = settings["engine"], settings["traffic"]
    words = [ENGINES[engine].title if engine else "no engine"]
    words += [f"{traffic} traffic"] if traffic else []
    words += (
        [{"fp8": "FP8 cache", "auto": "16-bit cache"}[settings["kv_dtype"]]]
        if settings["kv_dtype"]
        else []
    )
    return f"{', '.join(words)}, on {settings['tensor_parallel']} × {settings['card']}"


def pointers(elsewhere: Sequence[Advice]) -> list[str]:
    """The options that have an answer. Those that differ only in their traffic share a line."""
    traffics: dict[str, list[str]] = {}
    for advice in elsewhere:
        traffic = advice.question.usage.traffic
        traffics.setdefault(_flags(advice), []).extend([traffic.name] if traffic else [])
    lines = []
    for flags, names in traffics.items():
        line = f"{flags} --traffic {names[0]}" if names else flags
        line = line or "the model's name alone, with no --engine"
        lines.append(f"{line}  # or {', '.join(names[1:])}" if names[1:] else line)
    return lines


def other_models(presets: Sequence[Model]) -> str:
    """For a model that has no measurements at all."""
    names = []
    for model in presets:
        degree = model.usual_tensor_parallel or 1
        names.append(f"{model.name} (on {degree} GPUs)" if degree > 1 else model.name)
    return f"These presets have measurements: {', '.join(names)}." if names else ""


def _flags(advice: Advice) -> str:
    """The options of the command that are not at their defaults, but for the traffic."""
    usage = advice.question.usage
    options = {
        "--tp": usage.tensor_parallel > 1 and usage.tensor_parallel,
        "--engine": usage.engine,
        "--kv-dtype": usage.kv_dtype,
        "--card": advice.card != advice.cards[0] and advice.card,
    }
    return shlex.join(str(word) for pair in options.items() if pair[1] for word in pair)


def _shown_choices(advice: Advice, data: Data) -> list[Data]:
    """The rows of equal lengths give way to an answer, or a way to one, if none has a figure."""
    if data["engine"]:  # which has its own tables
        return []
    on_traffic: list[Data] = []
    equal: list[Data] = []
    for (step, _), choice in zip(advice.rows, data["choices"], strict=True):
        (on_traffic if step in advice.question.traffic_steps else equal).append(choice)
    has_more = any(pick["backend"] for pick in data["recommendations"]) or data["measured_settings"]
    if has_more and not any(choice["measured"] for choice in equal):
        return on_traffic
    return equal + on_traffic


def settings_table(advice: Advice, pick: Data) -> Table:
    """An engine's settings that have a time. Of those that change two things, only the best."""
    mark = " (used)" if advice.question.used == pick["default"] else " (default)"
    default_us = {each["name"]: each["attention_us"] for each in pick["settings"]}.get(
        pick["default"]
    )
    rows = [
        {
            "setting": each["name"] + (mark if each["name"] == pick["default"] else ""),
            "timed as": ", ".join(each["backends"]),
            "attention": units.duration(each["attention_us"]),
            "relative speed": units.times(default_us and default_us / each["attention_us"]),
            "planning": units.duration(each["plan_us_per_step"]),
        }
        for each in _listed(pick)
        if each["attention_us"]
    ]
    rows = _without_blank_columns(rows)
    key = "Timed as: the attncore backends that run the setting's kernels."
    if any("planning" in row for row in rows):
        key += " Planning: host time in each step, which is in no other column."
    return Table(rows, key if rows else "")


def left_out(pick: Data) -> list[str]:
    if not pick["measured_steps"]:
        return []
    return [f"{each['name']}: {each['left_out']}." for each in _listed(pick) if each["left_out"]]


def _listed(pick: Data) -> list[Data]:
    chosen = (pick["setting_name"], pick["default"])
    return [each for each in pick["settings"] if each["changes"] < 2 or each["name"] in chosen]


def steps_table(pick: Data) -> Table:
    rows = []
    for step in pick["step_times"]:
        row = {"step": step["name"], "share of steps": units.share(step["share"])}
        if pick["default"]:
            row[pick["default"]] = units.duration(step["default_us"])
        if pick["setting_name"]:
            row[pick["setting_name"]] = units.duration(step["recommended_us"])
        rows.append(row)
    return Table(_without_blank_columns(rows))


def rows_table(advice: Advice, data: Data) -> Table:
    """The fastest correct backend for each case."""
    diffusion, captured = advice.question.diffusion, advice.captured
    unit = "call" if captured else "layer"
    rows = []
    for choice in _shown_choices(advice, data):
        nobody = "none is correct" if choice["failed"] else "none ran"
        context = size(choice["context"])
        row = {
            "stage": stage_name(choice["stage"], diffusion),
            "fastest correct": choice["backend"]
            or (nobody if choice["measured"] else "not measured"),
            "batch": str(choice["batch"]),
            "tokens" if diffusion else "context": f"up to {context}"
            if choice["skewed"]
            else context,
            f"{unit}s": ", ".join([str(choice["layers"]), *_kind(choice)]),
            f"per {unit}": units.duration(choice["layer_us"]),
            f"v {BASELINE}": units.times(choice[f"speedup_over_{BASELINE}"]),
            f"all {unit}s": units.duration(choice["step_us"]),
        }
        if not (diffusion or captured):
            row["per token"] = units.duration(choice["token_us"])
            row["planning"] = units.duration(choice["plan_us_per_step"])
        rows.append(row | {"next best": _runner_up(choice)})
    key = f"v {BASELINE}: times faster than PyTorch's own choice."
    if diffusion:
        key += " All layers: attention alone, for one pass through the transformer on one GPU."
    elif not captured:
        key += (
            " All layers: attention alone, for one step on one GPU. Per token: that, over the "
            "step's tokens. Planning: host time that recurs once a step, and is in no other column."
        )
    return Table(rows, key if rows and advice.results else "")


def place(choice: Data) -> str:
    return ", ".join([choice["name"], *_kind(choice)])


def _kind(choice: Data) -> list[str]:
    """What tells a row from the other rows of its step."""
    words = [f"{name} {size(choice[name])}" for name in ("window", "chunk") if choice[name]]
    words += ["cross-attention"] if choice["cross_keys"] else []
    return words + (["latent cache"] if choice["mla"] else [])


def _runner_up(choice: Data) -> str:
    for name, time_us in list(choice["layer_us_by_backend"].items())[1:2]:
        tie = " (a tie)" if name in choice["tied_with"] else ""
        return f"{name} +{percent(time_us / choice['layer_us'] - 1)}{tie}"
    return ""


def _without_blank_columns(rows: list[dict[str, str]]) -> list[dict[str, str]]:
    blank = units.duration(None)
    kept = {heading for row in rows for heading, cell in row.items() if cell != blank}
    return [{heading: cell for heading, cell in row.items() if heading in kept} for row in rows]
