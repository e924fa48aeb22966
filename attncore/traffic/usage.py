"""How a model is used: its sizes, dtypes, stages and traffic, and the defaults of each."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from attncore.cases.case import parse_field
from attncore.cases.parsers import MAX_BATCH, MAX_TOKENS, integer
from attncore.cases.ranges import split_list
from attncore.errors import InputError, located, unknown
from attncore.models.model import Model
from attncore.models.samples import Resolution, Sample, parse_resolution
from attncore.traffic.mixes import Traffic
from attncore.traffic.schedule import CHUNK_TOKENS

STAGES = ("training", "prefill", "decode")
CONTEXTS = (512, 2048, 8192)
DECODE_BATCHES = (1, 32)
CARD_BYTES = 140 * 2**30  # an H200's memory, where the card is not known
PAGE_SIZE = 64  # vLLM's default, and the only size that every MLA kernel takes


@dataclass(frozen=True)
class Usage:
    """What a user asks for. Whatever is left empty takes a default that suits the model."""

    tensor_parallel: int | None = None
    dtype: str | None = None
    page_size: int | None = None
    contexts: tuple[int, ...] = ()
    batches: tuple[int, ...] = ()
    decode_batches: tuple[int, ...] = ()
    stages: tuple[str, ...] = ()
    kv_dtype: str | None = None  # "fp8", or "auto" for the model's own dtype
    traffic: Traffic | None = None
    eager: bool = False  # rank by the call clock
    resolution: Resolution | None = None  # of a diffusion model's image or clip
    frames: int | None = None
    grid: bool = False  # a server's steps are those of a grid, and not the traffic's own
    # Nobody asks for these two. They follow from the card, once that is known.
    chunk_tokens: int = CHUNK_TOKENS
    card_bytes: int = CARD_BYTES

    @property
    def gives_sample(self) -> bool:
        return bool(self.resolution or self.frames)

    @property
    def clock(self) -> str:
        return "call" if self.eager else "device"


@dataclass(frozen=True)
class Deployment:
    """A model and its usage, with the defaults filled in."""

    model: Model
    usage: Usage

    def __post_init__(self) -> None:
        for stage in self.usage.stages:
            if stage not in STAGES:
                raise unknown("stage", stage, STAGES)
            if stage not in stages_of(self.model):
                raise InputError(f"stage: this model has no KV cache, so it has no {stage}")
        if self.usage.kv_dtype and self.kv_dtype and not self.model.causal:
            raise InputError("kv_dtype: this model has no KV cache")
        if self.usage.traffic and not self.model.causal:
            raise InputError("traffic: this model has no KV cache, so it has no server's steps")
        self.model.check_tensor_parallel(self.tensor_parallel)
        _asked_sample(self.model, self.usage)  # raises if the model cannot make it

    @property
    def sample(self) -> Sample | None:
        """A diffusion model's image or clip: the one that was asked for, or its usual one."""
        return _asked_sample(self.model, self.usage) or self.model.sample

    @property
    def contexts(self) -> tuple[int, ...]:
        if asked := _asked_sample(self.model, self.usage):
            return (asked.tokens,)
        return self.usage.contexts or default_contexts(self.model)

    @property
    def tensor_parallel(self) -> int:
        if self.usage.tensor_parallel is None:
            return self.model.usual_tensor_parallel or 1
        return self.usage.tensor_parallel

    @property
    def dtype(self) -> str:
        return str(parse_field("dtype", self.usage.dtype or self.model.dtype))

    @property
    def kv_dtype(self) -> str | None:
        """None stands for the model's own dtype."""
        asked = self.usage.kv_dtype
        return parse_field("kv_dtype", asked) if asked else self.model.kv_dtype

    @property
    def page_size(self) -> int:
        asked = self.usage.page_size
        return PAGE_SIZE if asked is None else asked

    @property
    def speculative(self) -> bool:
        return self.usage.traffic is not None and self.usage.traffic.queries > 1

    def using(self, **changes: Any) -> "Deployment":
        """With some other fields of `Usage`."""
        return Deployment(self.model, replace(self.usage, **changes))


def _asked_sample(model: Model, usage: Usage) -> Sample | None:
    """Of a resolution and a frame count, the one that is not given is the usual sample's."""
    if not usage.gives_sample:
        return None
    option = "resolution" if usage.resolution else "frames"
    if not model.diffusion:
        raise InputError(f"{option}: it is for a diffusion model, and {model.name} is not one")
    if not model.patching:
        raise InputError(
            f"{option}: the sizes of this model's VAE and patches are not known, so give the "
            "image's or clip's tokens as the context"
        )
    if usage.contexts:
        raise InputError(f"{option}: the tokens follow from it, so leave out the context")
    resolution, frames = usage.resolution, usage.frames
    if model.sample:
        resolution, frames = resolution or model.sample.resolution, frames or model.sample.frames
    if not resolution or (model.patching.frames and not frames):
        raise InputError(f"{option}: this model has no usual clip; give both resolution and frames")
    return Sample(model.patching, resolution, frames)


def resolution_of(given: str | None) -> Resolution | None:
    return None if given in (None, "") else parse_resolution(given)


def frame_count(given: int | str | None) -> int | None:
    with located("frames"):
        return None if given in (None, "") else integer(given)


def sizes(field: str, given: int | str | Iterable[int | str]) -> tuple[int, ...]:
    texts = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    parts = split_list(field, " ".join(map(str, texts)))
    most = MAX_BATCH if field == "batch" else MAX_TOKENS
    with located(field):
        return tuple(dict.fromkeys(integer(part, high=most) for part in parts))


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
