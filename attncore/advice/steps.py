"""From a model and how it is used to the attention cases that one GPU runs."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from attncore.advice.captured import Captured
from attncore.advice.model import Layer, Model
from attncore.advice.schedule import Batch, Schedule
from attncore.advice.traffic import Traffic
from attncore.backends.choice import choose_backend
from attncore.cases.build import given_fields, make_case
from attncore.cases.case import Case, parse_field
from attncore.cases.parsers import MAX_BATCH, MAX_TOKENS, integer
from attncore.cases.ranges import split_list
from attncore.cases.suite import Suite
from attncore.errors import InputError, unknown
from attncore.selection import default_backends

STAGES = ("training", "prefill", "decode")
CONTEXTS = (512, 2048, 8192)
DECODE_BATCHES = (1, 32)
BASELINE = "sdpa"
MAX_STEPS = 1000
PAGE_SIZE, MLA_PAGE_SIZE = 16, 64  # 64 is the only size that every MLA kernel takes
_VIDEO_TILE = (6, 8, 8)
_OF_A_CACHE = ("workload", "page_size", "kv_dtype", "window", "chunk")

Fields = dict[str, Any]


@dataclass(frozen=True)
class Usage:
    """Whatever is left empty takes a default that suits the model."""

    tensor_parallel: int = 1
    dtype: str | None = None
    page_size: int | None = None
    contexts: tuple[int, ...] = ()
    batches: tuple[int, ...] = ()
    decode_batches: tuple[int, ...] = ()
    stages: tuple[str, ...] = ()
    kv_dtype: str | None = None  # "fp8", or "auto" for the model's own dtype
    engine: str | None = None
    traffic: Traffic | None = None


@dataclass(frozen=True, eq=False)
class Step:
    """One pass through the model. A "mixed" one has a chunk of a prompt beside decodes."""

    stage: str
    batch: int
    context: int  # the longest
    layers: dict[Case, int]  # each kind of layer runs its own case
    weight: float = 1.0  # its share of the steps of a weighted mix; a captured one counts in full
    parts: tuple["Step", ...] = ()  # a mixed step's prefill and decodes, for running them apart

    @property
    def tokens(self) -> int:
        if self.parts:
            return sum(part.tokens for part in self.parts)
        return sum(next(iter(self.layers)).query_lengths)


def sizes(field: str, texts: Iterable[str]) -> tuple[int, ...]:
    parts = split_list(field, " ".join(texts))
    most = MAX_BATCH if field == "batch" else MAX_TOKENS
    try:
        return tuple(dict.fromkeys(integer(part, high=most) for part in parts))
    except InputError as error:
        raise InputError(f"{field}: {error}") from None


def stage_names(texts: Iterable[str]) -> tuple[str, ...]:
    """A diffusion model's denoising step is the forward pass that others call prefill."""
    names = (text.strip().lower() for text in texts)
    return tuple("prefill" if name == "denoising" else name for name in names)


def stages_of(model: Model) -> tuple[str, ...]:
    return STAGES if model.causal else STAGES[:2]


def default_contexts(model: Model) -> tuple[int, ...]:
    if model.usual_tokens:
        return (model.usual_tokens,)
    if model.diffusion:
        return ()
    return tuple(sorted({min(context, model.max_context or context) for context in CONTEXTS}))


def default_page_size(model: Model) -> int:
    return MLA_PAGE_SIZE if any(layer.latent for layer in model.layers) else PAGE_SIZE


def cache_dtype(model: Model, usage: Usage) -> str | None:
    """None stands for the model's own dtype."""
    return parse_field("kv_dtype", usage.kv_dtype) if usage.kv_dtype else model.kv_dtype


def check_usage(model: Model, usage: Usage) -> None:
    for stage in usage.stages:
        if stage not in STAGES:
            raise unknown("stage", stage, STAGES)
        if stage not in stages_of(model):
            raise InputError(f"stage: there is no {stage} for this model, since it has no KV cache")
    if cache_dtype(model, usage) and usage.kv_dtype and not model.causal:
        raise InputError("kv_dtype: this model has no KV cache")
    model.check_tensor_parallel(usage.tensor_parallel)


def derive_steps(model: Model, usage: Usage) -> list[Step]:
    """A step for each stage, batch and context. All requests of a step have the same length."""
    check_usage(model, usage)
    if not (contexts := usage.contexts or default_contexts(model)):
        raise InputError("context: this config has no length; give the image's or clip's tokens")
    decode_batches = usage.decode_batches or usage.batches or DECODE_BATCHES
    grids = {
        stage: (decode_batches if stage == "decode" else usage.batches or (1,), contexts)
        for stage in stages_of(model)
        if stage in (usage.stages or STAGES)
    }
    if (count := sum(len(batches) * len(contexts) for batches, _ in grids.values())) > MAX_STEPS:
        raise InputError(f"{count:,} combinations of sizes are more than the limit, {MAX_STEPS:,}")
    return [
        _equal_step(model, usage, stage, batch, context)
        for stage, grid in grids.items()
        for batch, context in itertools.product(*grid)
    ]


def traffic_steps(model: Model, usage: Usage, schedule: Schedule) -> list[Step]:
    check_usage(model, usage)
    return [_server_step(model, usage, each, schedule.traffic.queries) for each in schedule.batches]


def captured_steps(captured: Captured) -> list[Step]:
    """Each case is a step, with all of its calls for layers."""
    steps = []
    for case, calls in captured.calls.items():
        stage = "training" if case.backward else "decode" if case.seq_len == 1 else "prefill"
        steps.append(Step(stage, case.batch, case.kv_len, {case: calls}))
    return steps


def without_pages(step: Step) -> Step:
    """A step of equal lengths on contiguous caches, which hold no more than a window."""
    counts: Counter[Case] = Counter()
    for case, count in step.layers.items():
        if case.workload == "decode":
            keys = min(case.kv_len, case.window or case.chunk or case.kv_len)
            fields = {
                name: value for name, value in case.changed().items() if name not in _OF_A_CACHE
            }
            case = make_case(fields | {"seq_len": 1, "kv_len": keys})
        counts[case] += count
    return replace(step, layers=dict(counts))


def candidates(cases: Collection[Case], allowed: Sequence[str] = ()) -> list[str]:
    """The backends worth measuring, the baseline first."""
    usual = default_backends(cases, slow_to_compile=False, for_ranking=True)
    named = [choose_backend(name).name for name in allowed if not is_kernel(name)]
    return list(dict.fromkeys([BASELINE, *(named if allowed else usual)]))


def is_kernel(name: str) -> bool:
    """A user's kernel is named FILESTEM.FUNCTION."""
    return "." in name.partition(":")[0]


def suite_for(model: Model, steps: Sequence[Step], allowed: Sequence[str] = ()) -> Suite:
    cases = dict.fromkeys(case for step in steps for case in step.layers)
    sweeps = tuple(given_fields(case) for case in cases)
    return Suite(model.name, sweeps, tuple(candidates(cases, allowed)), BASELINE)


def _equal_step(model: Model, usage: Usage, stage: str, batch: int, context: int) -> Step:
    counts: Counter[Case] = Counter()
    for layer in model.layers:
        fields = _layer_fields(model, layer, usage, context) | {"batch": batch}
        if stage == "decode":
            fields |= _cache_fields(model, layer, usage) | {"workload": "decode", "kv_len": context}
        elif layer.cross_keys:
            fields |= {"seq_len": context, "kv_len": layer.cross_keys}
        elif model.canvas and context == model.usual_tokens:  # the video suite's full-window case
            grid = [size // step for size, step in zip(model.canvas, _VIDEO_TILE, strict=True)]
            text = context - model.canvas[0] * model.canvas[1] * model.canvas[2]
            fields |= {"workload": "video", "canvas": model.canvas, "tile": _VIDEO_TILE}
            fields |= {"tile_window": grid, "text_slots": text}
        else:
            fields |= {"seq_len": context, "causal": layer.causal}
        counts[_case(fields | {"phase": "fwd_bwd" if stage == "training" else "fwd"})] += (
            layer.count
        )
    return Step(stage, batch, context, dict(counts))


def _server_step(model: Model, usage: Usage, batch: Batch, queries: int) -> Step:
    chunk, decodes = batch.chunk, batch.decodes
    query_lengths = [queries] * len(decodes) + ([chunk.queries] if chunk else [])
    key_lengths = [*decodes, *([chunk.keys] if chunk else [])]
    stage = "mixed" if chunk and decodes else "prefill" if chunk else "decode"
    parts: tuple[Step, ...] = ()
    if stage == "mixed":
        halves = (replace(batch, decodes=()), replace(batch, chunk=None))
        parts = tuple(_server_step(model, usage, half, queries) for half in halves)
    if parts and any(layer.latent for layer in model.layers):
        # MLA's prefill and decode are different computations, so no kernel runs them together.
        both = parts[0].layers | parts[1].layers
        return Step(stage, len(key_lengths), max(key_lengths), both, batch.share, parts)
    counts: Counter[Case] = Counter()
    for layer in model.layers:
        fields = _layer_fields(model, layer, usage, max(key_lengths))
        if layer.latent and chunk:  # the cache is expanded into K and V for every head
            fields |= {"seq_len": chunk.queries, "kv_len": chunk.keys, "causal": True}
        elif stage == "decode" and queries == 1:
            fields |= _cache_fields(model, layer, usage)
            fields |= {"workload": "decode", "lengths": key_lengths}
        else:
            fields |= _cache_fields(model, layer, usage)
            fields |= {"workload": "paged", "q_lengths": query_lengths, "lengths": key_lengths}
        counts[_case(fields)] += layer.count
    return Step(stage, len(key_lengths), max(key_lengths), dict(counts), batch.share, parts)


def _layer_fields(model: Model, layer: Layer, usage: Usage, context: int) -> Fields:
    fields: Fields = {
        "dtype": usage.dtype or model.dtype,
        "heads": layer.heads_per_gpu(usage.tensor_parallel),
        "head_dim": layer.head_dim,
        "head_dim_v": layer.head_dim_v,
        "scale": layer.softmax_scale,
        "softcap": layer.softcap,
        "sinks": layer.sinks,
    }
    # A window or chunk that holds the whole context hides nothing.
    if layer.window and layer.window < context:
        fields["window"] = layer.window
    if layer.chunk and layer.chunk < context:
        fields["chunk"] = layer.chunk
    return fields


def _cache_fields(model: Model, layer: Layer, usage: Usage) -> Fields:
    page_size = default_page_size(model) if usage.page_size is None else usage.page_size
    fields: Fields = {"page_size": page_size, "kv_dtype": cache_dtype(model, usage)}
    if latent := layer.latent:
        fields |= {"mla": True, "heads": (layer.heads_per_gpu(usage.tensor_parallel)[0], 1)}
        fields |= {"head_dim": latent.head_dim, "head_dim_v": latent.head_dim_v}
    return fields


def _case(fields: Fields) -> Case:
    return make_case({name: value for name, value in fields.items() if value is not None})
