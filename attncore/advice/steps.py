"""From a model and how it is used to the attention cases that one GPU runs."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from attncore.advice.model import Layer, Model
from attncore.backends.choice import choose_backend
from attncore.cases.build import given_fields, make_case
from attncore.cases.case import Case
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
_VIDEO_TILE = (6, 8, 8)


@dataclass(frozen=True)
class Usage:
    """Whatever is left empty takes a default that suits the model."""

    tensor_parallel: int = 1
    dtype: str | None = None
    page_size: int = 16
    contexts: tuple[int, ...] = ()
    batches: tuple[int, ...] = ()
    decode_batches: tuple[int, ...] = ()
    stages: tuple[str, ...] = ()


@dataclass(frozen=True)
class Step:
    """One pass through the model: a training step, a prefill, or one token for each request."""

    stage: str
    batch: int
    context: int
    layers: dict[Case, int]  # sliding and full layers run different cases

    @property
    def tokens(self) -> int:
        return self.batch * (1 if self.stage == "decode" else self.context)


def sizes(field: str, texts: Iterable[str]) -> tuple[int, ...]:
    parts = split_list(field, " ".join(texts))
    most = MAX_BATCH if field == "batch" else MAX_TOKENS
    try:
        return tuple(dict.fromkeys(integer(part, high=most) for part in parts))
    except InputError as error:
        raise InputError(f"{field}: {error}") from None


def stages_of(model: Model) -> tuple[str, ...]:
    return STAGES if model.causal else STAGES[:2]


def default_contexts(model: Model) -> tuple[int, ...]:
    if model.usual_tokens:
        return (model.usual_tokens,)
    if model.diffusion:
        return ()
    return tuple(sorted({min(context, model.max_context or context) for context in CONTEXTS}))


def derive_steps(model: Model, usage: Usage) -> list[Step]:
    for stage in usage.stages:
        if stage not in STAGES:
            raise unknown("stage", stage, STAGES)
        if stage not in stages_of(model):
            raise InputError(f"stage: there is no {stage} for this model, since it has no KV cache")
    model.check_tensor_parallel(usage.tensor_parallel)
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
        Step(stage, batch, context, _layers(model, usage, stage, batch, context))
        for stage, grid in grids.items()
        for batch, context in itertools.product(*grid)
    ]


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


def _layers(model: Model, usage: Usage, stage: str, batch: int, context: int) -> dict[Case, int]:
    counts: Counter[Case] = Counter()
    for layer in model.layers:
        counts[_case(model, layer, usage, stage, batch, context)] += layer.count
    return dict(counts)


def _case(model: Model, layer: Layer, usage: Usage, stage: str, batch: int, context: int) -> Case:
    heads = layer.heads_per_gpu(usage.tensor_parallel)
    fields: dict[str, object] = {
        "phase": "fwd_bwd" if stage == "training" else "fwd",
        "dtype": usage.dtype or model.dtype,
        "batch": batch,
        "heads": heads,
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
    if stage == "decode":
        fields |= {"workload": "decode", "kv_len": context, "page_size": usage.page_size}
        if latent := layer.latent:
            fields |= {"mla": True, "heads": (heads[0], 1)}
            fields |= {"head_dim": latent.head_dim, "head_dim_v": latent.head_dim_v}
    elif layer.cross_keys:
        fields |= {"seq_len": context, "kv_len": layer.cross_keys}
    elif model.canvas and context == model.usual_tokens:  # the video suite's full-window case
        grid = [size // step for size, step in zip(model.canvas, _VIDEO_TILE, strict=True)]
        text = context - model.canvas[0] * model.canvas[1] * model.canvas[2]
        fields |= {"workload": "video", "canvas": model.canvas, "tile": _VIDEO_TILE}
        fields |= {"tile_window": grid, "text_slots": text}
    else:
        fields |= {"seq_len": context, "causal": layer.causal}
    return make_case({name: value for name, value in fields.items() if value is not None})
