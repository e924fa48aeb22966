"""What a model's attention looks like: a list of kinds of layer."""

from dataclasses import dataclass, field
from typing import Literal

from attncore.caveat import Caveat, Severity
from attncore.errors import InputError
from attncore.models.samples import Patching, Sample

# "image" and "video" are diffusion transformers.
Kind = Literal["decoder", "encoder", "image", "video"]


@dataclass(frozen=True)
class Latent:
    """MLA's cache, which decode reads directly. All query heads share it, as one KV head."""

    head_dim: int  # the latent channels and those for positions: 576 in DeepSeek-V3
    head_dim_v: int  # the latent channels alone: 512


@dataclass(frozen=True)
class Layer:
    """One kind of attention layer. The fields that `Case` also has mean the same there."""

    count: int  # how many of the model's layers are of this kind
    heads: tuple[int, int]  # query heads, KV heads
    head_dim: int
    head_dim_v: int | None = None  # where it is not `head_dim`
    causal: bool = True
    window: int | None = None  # two-sided, unless the layer is causal
    chunk: int | None = None
    sinks: bool = False
    softcap: float | None = None
    scale: float | None = None  # where it is not 1/√head_dim
    # Under MLA, the heads and sizes above are those of training and prefill, which expand the
    # cache into K and V for every head. Decode has the same `softmax_scale`.
    latent: Latent | None = None
    top_k: int | None = None  # each query reads so many keys of the latent cache, from an indexer
    # Cross-attention: the queries read this many keys of a prompt or image, and not their own.
    cross_keys: int | None = None

    @property
    def softmax_scale(self) -> float:
        return self.scale or self.head_dim**-0.5

    def splits_over(self, gpus: int) -> bool:
        queries, keys = self.heads
        return gpus > 0 and queries % gpus == 0 and (keys % gpus == 0 or gpus % keys == 0)

    def heads_per_gpu(self, tensor_parallel: int) -> tuple[int, int]:
        """KV heads are replicated when there are more GPUs than KV heads."""
        queries, keys = self.heads
        return queries // tensor_parallel, max(keys // tensor_parallel, 1)


@dataclass(frozen=True)
class Model:
    name: str
    layers: tuple[Layer, ...]  # those with softmax attention; full self-attention comes first
    max_context: int | None = None
    kind: Kind = "decoder"
    family: str = ""  # its config's `model_type`, or its diffusers class, in lower case
    dtype: str = "bf16"
    kv_dtype: str | None = None  # "fp8", where the config asks for such a cache
    usual_tensor_parallel: int | None = None  # on GPUs of 80 to 141 GB; only presets know it
    checkpoint_gb: float | None = None  # of a preset that has no `config` to count weights from
    # The one length to advise on by default: that of a fixed input, or of a typical image or clip.
    # It includes a prompt's tokens where they join self-attention.
    usual_tokens: int | None = None
    sample: Sample | None = None  # that image or clip
    patching: Patching | None = None  # of a diffusion model whose VAE is known
    image_masks: bool = False  # it also takes images, whose tokens see each other both ways
    padded: bool = False  # a captured program's batches came with a mask for their padding
    caveats: tuple[Caveat, ...] = ()  # what is assumed, not understood or not modelled
    # The whole `config.json`, from which an engine can build the model. Not every preset has one.
    config: str | None = field(default=None, compare=False, repr=False)

    @property
    def estimated(self) -> bool:
        """Whether the real attention differs from `layers`. The caveats say how."""
        return any(caveat.severity == Severity.BLOCKING for caveat in self.caveats)

    @property
    def uses_mla(self) -> bool:
        return any(layer.latent for layer in self.layers)

    @property
    def has_top_k(self) -> bool:
        return any(layer.top_k for layer in self.layers)

    @property
    def has_sinks(self) -> bool:
        return any(layer.sinks for layer in self.layers)

    @property
    def has_chunks(self) -> bool:
        return any(layer.chunk for layer in self.layers)

    @property
    def has_window(self) -> bool:
        return any(layer.window for layer in self.layers)

    @property
    def head_sizes(self) -> set[int]:
        return {
            size for layer in self.layers for size in (layer.head_dim, layer.head_dim_v) if size
        }

    @property
    def causal(self) -> bool:
        return self.kind == "decoder"

    @property
    def diffusion(self) -> bool:
        return self.kind in ("image", "video")

    @property
    def tensor_parallel_degrees(self) -> list[int]:
        degrees = range(1, self.layers[0].heads[0] + 1)
        return [n for n in degrees if all(layer.splits_over(n) for layer in self.layers)]

    def check_tensor_parallel(self, gpus: int) -> None:
        for layer in self.layers:
            if not layer.splits_over(gpus):
                queries, keys = layer.heads
                degrees = ", ".join(map(str, self.tensor_parallel_degrees))
                raise InputError(
                    f"tensor parallel: {queries} query heads and {keys} KV heads do not split over "
                    f"{gpus} GPUs; choose from {degrees}"
                )
