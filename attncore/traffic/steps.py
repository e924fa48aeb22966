"""From a model and how it is used to the attention cases that one GPU runs."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from attncore.cases.build import make_case
from attncore.cases.case import Case
from attncore.errors import InputError
from attncore.models.captured import Captured
from attncore.models.model import Layer
from attncore.models.samples import Sample
from attncore.traffic.schedule import Batch, Schedule
from attncore.traffic.usage import DECODE_BATCHES, Deployment, stages_of

MAX_STEPS = 1000
EQUAL_STEPS_PAGE_SIZE = 16  # as in a suite, so that its results serve for them
VIDEO_TILE = (6, 8, 8)

Fields = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Step:
    """One pass through the model. A "mixed" one has a chunk of a prompt beside decodes."""

    stage: str
    batch: int
    context: int  # the longest
    layers: dict[Case, int]  # each kind of layer runs its own case
    weight: float = 1.0  # its share of a scenario's steps; a captured one counts in full
    parts: tuple["Step", ...] = ()  # a mixed step's prefill and decodes, for running them apart
    beside_a_prefill: bool = False  # as its `Batch` has it

    @property
    def tokens(self) -> int:
        if self.parts:
            return sum(part.tokens for part in self.parts)
        return sum(next(iter(self.layers)).query_lengths)


def equal_steps(deployment: Deployment, paged: bool = True) -> list[Step]:
    """A step for each stage, batch and context. All requests of a step have the same length.

    A cache that is not `paged` is contiguous, is expanded under MLA, and holds only a window.
    """
    model, usage = deployment.model, deployment.usage
    if usage.page_size is None and not model.uses_mla:
        deployment = deployment.using(page_size=EQUAL_STEPS_PAGE_SIZE)
    if not (contexts := deployment.contexts):
        if model.patching:
            raise InputError("resolution: this model has no usual clip; give it and the frames")
        raise InputError("context: this config has no length; give the image's or clip's tokens")
    decode_batches = usage.decode_batches or usage.batches or DECODE_BATCHES
    grids = {
        stage: (decode_batches if stage == "decode" else usage.batches or (1,), contexts)
        for stage in stages_of(model)
        if stage in usage.stages or not usage.stages
    }
    if (count := sum(len(batches) * len(contexts) for batches, _ in grids.values())) > MAX_STEPS:
        raise InputError(f"{count:,} combinations of sizes are more than the limit, {MAX_STEPS:,}")
    return [
        _equal_step(deployment, stage, batch, context, paged)
        for stage, grid in grids.items()
        for batch, context in itertools.product(*grid)
    ]


def by_tokens(steps: Sequence[Step], stage: str) -> list[Step]:
    """The steps of a stage, weighted so that each size handles as many tokens as the others."""
    own = [step for step in steps if step.stage == stage]
    total = sum(1 / step.tokens for step in own)
    return [replace(step, weight=1 / step.tokens / total) for step in own]


def traffic_steps(deployment: Deployment, schedule: Schedule, absorbed: bool = False) -> list[Step]:
    """An `absorbed` prefill reads MLA's latent cache directly, as a decode does."""
    queries = schedule.traffic.queries
    return [_server_step(deployment, each, queries, absorbed) for each in schedule.batches]


def cases_of(steps: Iterable[Step]) -> list[Case]:
    """The cases of some steps, and of their parts."""
    every = (each for step in steps for each in (step, *step.parts))
    return list(dict.fromkeys(case for step in every for case in step.layers))


def captured_steps(captured: Captured) -> list[Step]:
    """Each case is a step, with all of its calls for layers."""
    steps = []
    for case, calls in captured.calls.items():
        stage = "training" if case.backward else "decode" if case.seq_len == 1 else "prefill"
        steps.append(Step(stage, case.batch, case.kv_len, {case: calls}))
    return steps


def _equal_step(deployment: Deployment, stage: str, batch: int, context: int, paged: bool) -> Step:
    model, phase = deployment.model, "fwd_bwd" if stage == "training" else "fwd"
    counts: Counter[Case] = Counter()
    for layer in model.layers:
        fields = _layer_fields(deployment, layer, context) | {"batch": batch, "phase": phase}
        if stage == "decode" and paged:
            fields |= _cache_fields(deployment, layer) | {"workload": "decode", "kv_len": context}
        elif stage == "decode":
            keys = fields.pop("window", None) or fields.pop("chunk", context)
            fields |= {"seq_len": 1, "kv_len": keys}
        elif stage == "prefill" and paged and layer.top_k and context > layer.top_k:
            fields |= _cache_fields(deployment, layer)
            fields |= {"workload": "paged", "seq_len": context, "kv_len": context}
        elif layer.cross_keys:
            fields |= {"seq_len": context, "kv_len": layer.cross_keys}
        elif tiles := _whole_tiles(deployment.sample, context):
            fields |= tiles
        else:
            fields |= {"seq_len": context, "causal": layer.causal}
        counts[_case(fields)] += layer.count
    return Step(stage, batch, context, dict(counts))


def _whole_tiles(sample: Sample | None, context: int) -> Fields:
    """The video suite's full-window case, for a clip with text whose canvas divides into tiles."""
    if not (sample and sample.patching.text_tokens and context == sample.tokens):
        return {}
    sides = list(zip(sample.canvas, VIDEO_TILE, strict=True))
    if any(size % step for size, step in sides):
        return {}
    return {
        "workload": "video",
        "canvas": sample.canvas,
        "tile": VIDEO_TILE,
        "tile_window": [size // step for size, step in sides],
        "text_slots": sample.patching.text_tokens,
    }


def _server_step(deployment: Deployment, batch: Batch, queries: int, absorbed: bool) -> Step:
    chunk, decodes = batch.chunk, batch.decodes
    query_lengths = [queries] * len(decodes) + ([chunk.queries] if chunk else [])
    key_lengths = [*decodes, *([chunk.keys] if chunk else [])]
    stage = "mixed" if chunk and decodes else "prefill" if chunk else "decode"
    halves = (replace(batch, decodes=()), replace(batch, chunk=None)) if stage == "mixed" else ()
    parts = tuple(_server_step(deployment, half, queries, absorbed) for half in halves)
    # Up to its top k keys, a sparse layer hides nothing, and is prefilled as a dense one is.
    is_sparse = chunk and any(
        0 < (each.top_k or 0) < chunk.keys for each in deployment.model.layers
    )
    if parts and deployment.model.uses_mla and not is_sparse:
        # MLA's prefill and decode are different computations, so no kernel runs them together.
        both = parts[0].layers | parts[1].layers
        return Step(stage, len(key_lengths), max(key_lengths), both, batch.share, parts)
    counts: Counter[Case] = Counter()
    for layer in deployment.model.layers:
        fields = _layer_fields(deployment, layer, max(key_lengths))
        if layer.latent and chunk and not (absorbed or is_sparse):  # K and V for every head
            fields |= {"seq_len": chunk.queries, "kv_len": chunk.keys, "causal": True}
        elif stage == "decode" and queries == 1:
            fields |= _cache_fields(deployment, layer)
            fields |= {"workload": "decode", "lengths": key_lengths}
        else:
            fields |= _cache_fields(deployment, layer)
            fields |= {"workload": "paged", "q_lengths": query_lengths, "lengths": key_lengths}
        counts[_case(fields)] += layer.count
    sizes = len(key_lengths), max(key_lengths)
    return Step(stage, *sizes, dict(counts), batch.share, parts, batch.beside_a_prefill)


def _layer_fields(deployment: Deployment, layer: Layer, context: int) -> Fields:
    fields: Fields = {
        "dtype": deployment.dtype,
        "heads": layer.heads_per_gpu(deployment.tensor_parallel),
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


def _cache_fields(deployment: Deployment, layer: Layer) -> Fields:
    fields: Fields = {"page_size": deployment.page_size, "kv_dtype": deployment.kv_dtype}
    if latent := layer.latent:
        fields |= {"mla": True, "heads": (layer.heads_per_gpu(deployment.tensor_parallel)[0], 1)}
        fields |= {"head_dim": latent.head_dim, "head_dim_v": latent.head_dim_v}
        fields |= {"top_k": layer.top_k}
    return fields


def _case(fields: Fields) -> Case:
    return make_case({name: value for name, value in fields.items() if value is not None})
