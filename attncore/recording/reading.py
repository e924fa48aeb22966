"""What the libraries' readers share: the record they return, and a cache for masks and lengths."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from attncore.recording.call import Call, Layer
from attncore.recording.patterns import Pattern

T = TypeVar("T")

_DTYPES = {torch.float16: "fp16", torch.bfloat16: "bf16", torch.float32: "fp32"}


@dataclass(frozen=True)
class Reading:
    call: Call
    pattern: Pattern
    # Q, K and V as [requests, slots, heads, dim] or [tokens, heads, dim]. None: K and V are caches.
    tensors: tuple[Tensor, Tensor, Tensor] | None


def describe(
    q: Tensor, k: Tensor, v: Tensor, pattern: Pattern, *, cached: bool = False, **settings: Any
) -> Reading:
    """The tensors end in [heads, dim]. `settings` are fields of `Layer`."""
    batch, causal, window = pattern.batch, pattern.causal, pattern.window
    # Calls that compute the same thing get the same fields.
    if window and window >= max(*batch.keys, *batch.queries):
        window = None
    if max(batch.queries) == 1 and not (window or settings.get("chunk")):
        causal = False  # the one query comes last
    scale = settings.pop("scale", None)
    if scale is not None and math.isclose(scale, q.shape[-1] ** -0.5, rel_tol=1e-6):
        scale = None
    dtype = settings.pop("dtype", q.dtype)
    layer = Layer(
        dtype=_DTYPES.get(dtype, str(dtype)),
        heads=(q.shape[-2], k.shape[-2]),
        head_dim=q.shape[-1],
        head_dim_v=v.shape[-1],
        causal=causal,
        window=window,
        scale=None if scale is None else float(scale),
        remarks=pattern.remarks,
        **settings,
    )
    return Reading(Call(layer, batch), pattern, None if cached else (q, k, v))


def lengths_between(offsets: Tensor) -> tuple[int, ...]:
    return tuple(stop - start for start, stop in pairwise(offsets.tolist()))


@dataclass
class _Entry:
    version: int | None
    value: Any
    layers: set[int] = field(default_factory=set)  # those that have used it


class ReadOnce:
    """All layers of a step share one mask. Reading it waits for the GPU, so it is read once."""

    def __init__(self) -> None:
        self._entries = WeakIdKeyDictionary()  # for each source, its entries by their keys

    def __call__(
        self, source: Any, read: Callable[[], T], key: Hashable = None, layer: object = None
    ) -> T:
        """`read()`, unless `source` is unchanged since it was read under the same `key`."""
        has_version = isinstance(source, Tensor) and not source.is_inference()
        version = source._version if has_version else None
        entries: dict[Hashable, _Entry] = self._entries.setdefault(source, {})
        entry = entries.get(key)
        # Without a version to show a change, a value is kept until a layer comes round again.
        is_known = entry and (has_version or (layer is not None and id(layer) not in entry.layers))
        if not (entry and is_known and entry.version == version):
            entry = entries[key] = _Entry(version, read())
        entry.layers.add(id(layer))
        value: T = entry.value
        return value
