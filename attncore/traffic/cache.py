"""How many requests a server's KV cache holds, for a model on a card."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from attncore.cases.case import ITEM_BYTES
from attncore.caveat import Caveat, detail, warning
from attncore.models.model import Layer
from attncore.models.weights import weight_bytes
from attncore.traffic.usage import Deployment

USABLE_MEMORY = 0.9  # for the weights and the cache; activations and CUDA graphs take the rest
_GIB = 2**30
_INDEXER_BYTES = 132  # for each token: a key of 128 channels in FP8, and its scale


@dataclass(frozen=True)
class Cache:
    """On one GPU, in the model's own dtype. An FP8 cache is compared with it on the same steps."""

    deployment: Deployment

    @cached_property
    def _weight_bytes(self) -> float:
        return weight_bytes(self.deployment.model) / self.deployment.tensor_parallel

    @property
    def _left_by_the_weights(self) -> float:
        return USABLE_MEMORY * self.deployment.usage.card_bytes - self._weight_bytes

    @property
    def size_bytes(self) -> float:
        """Weights that leave no room must be served in a smaller form, whose size is unknown."""
        if self._left_by_the_weights > 0:
            return self._left_by_the_weights
        return self.deployment.usage.card_bytes / 2

    @property
    def assumption(self) -> Caveat:
        card_bytes = self.deployment.usage.card_bytes
        sizes = {"card": card_bytes, "weights": self._weight_bytes, "cache": self.size_bytes}
        gib = {name: size / _GIB for name, size in sizes.items()}
        if self._left_by_the_weights > 0:
            return detail("cache_size", **gib)
        return warning("weights_do_not_fit", gpus=self.deployment.tensor_parallel, **gib)

    def holds(self, contexts: Sequence[int]) -> bool:
        needed = 0
        for layer in self.deployment.model.layers:
            most = layer.window or layer.chunk or max(contexts)
            tokens = sum(min(context, most) for context in contexts)
            needed += layer.count * tokens * self._token_bytes(layer)
        return needed <= self.size_bytes

    def _token_bytes(self, layer: Layer) -> int:
        _, heads = layer.heads_per_gpu(self.deployment.tensor_parallel)
        channels = heads * (layer.head_dim + (layer.head_dim_v or layer.head_dim))
        if layer.latent:
            channels = layer.latent.head_dim
        return channels * ITEM_BYTES[self.deployment.dtype] + (_INDEXER_BYTES if layer.top_k else 0)
