"""What a model's attention looks like."""

from dataclasses import dataclass
from typing import Literal

from attncore.cases.masks.tiles import Triple
from attncore.errors import InputError

Kind = Literal["decoder", "encoder", "video"]

SOFTCAP = "softcap on the attention logits is not modelled: it adds work, and some backends lack it"
CROSS_ATTENTION = "cross-attention is not modelled: only self-attention is counted"


@dataclass(frozen=True)
class Model:
    name: str
    layers: int
    heads: tuple[int, int]  # query heads, KV heads
    head_dim: int
    max_context: int | None = None
    kind: Kind = "decoder"
    window: int | None = None
    window_layers: int = 0  # how many of `layers` look through `window`
    dtype: str = "bf16"
    video_tokens: int | None = None  # of a typical clip, text included
    canvas: Triple | None = None  # that clip's latent grid, if it divides into tiles
    latent_cache: bool = False  # MLA, whose decode is another computation
    notes: tuple[str, ...] = ()  # what is assumed, or not modelled

    @property
    def causal(self) -> bool:
        return self.kind == "decoder"

    @property
    def tensor_parallel_degrees(self) -> list[int]:
        queries, keys = self.heads
        return [n for n in range(1, queries + 1) if queries % n == 0 and 0 in (keys % n, n % keys)]

    def heads_per_gpu(self, tensor_parallel: int) -> tuple[int, int]:
        """KV heads are replicated when there are more GPUs than KV heads."""
        (queries, keys), degrees = self.heads, self.tensor_parallel_degrees
        if tensor_parallel not in degrees:
            raise InputError(
                f"tensor parallel: {queries} query heads and {keys} KV heads do not split over "
                f"{tensor_parallel} GPUs; choose from {', '.join(map(str, degrees))}"
            )
        return queries // tensor_parallel, max(keys // tensor_parallel, 1)
