"""One attention call, without its tensors, and the suite fields that describe it."""

from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True)
class Layer:
    """What stays the same from step to step. Most of these are the suite fields of that name."""

    dtype: str
    heads: tuple[int, int]
    head_dim: int
    head_dim_v: int
    causal: bool = False
    window: int | None = None
    chunk: int | None = None
    scale: float | None = None
    softcap: float | None = None
    sinks: bool = False
    dropout: float = 0.0
    deterministic: bool = False
    page_size: int | None = None  # None unless the cache is paged
    kv_dtype: str | None = None
    # What the fields cannot say. Each completes the sentence "These calls …".
    remarks: tuple[str, ...] = ()


@dataclass(frozen=True)
class Batch:
    """The valid tokens of each request, and the slots that each has, padding included."""

    queries: tuple[int, ...]
    keys: tuple[int, ...]
    query_slots: int
    key_slots: int
    pack_len: int | None = None  # if the requests were documents in sequences of this length

    @classmethod
    def dense(cls, requests: int, queries: int, keys: int) -> "Batch":
        return cls((queries,) * requests, (keys,) * requests, queries, keys)

    @classmethod
    def packed(cls, queries: tuple[int, ...], keys: tuple[int, ...]) -> "Batch":
        return cls(queries, keys, max(queries), max(keys))

    @classmethod
    def documents(cls, lengths: tuple[int, ...], pack_len: int) -> "Batch":
        """A sequence that holds one document needs no mask."""
        is_packed = min(lengths) < pack_len
        return cls(lengths, lengths, max(lengths), max(lengths), pack_len if is_packed else None)

    @property
    def padded(self) -> bool:
        return min(self.queries) < self.query_slots or min(self.keys) < self.key_slots


@dataclass(frozen=True)
class Call:
    layer: Layer
    batch: Batch

    @property
    def work(self) -> int:
        """Roughly the (query, key) pairs, up to a factor that is the same for similar calls."""
        reach = self.layer.window or self.layer.chunk or self.batch.key_slots
        requests = zip(self.batch.queries, self.batch.keys, strict=True)
        return sum(queries * min(keys, reach) for queries, keys in requests)

    def sweep(self, phase: str) -> dict[str, Any]:
        """The fields of a suite's sweep, without those at their defaults."""
        layer = self.layer
        settings = {name: value for name, value in asdict(layer).items() if value}
        settings.pop("remarks", None)
        settings["heads"] = list(layer.heads)
        if layer.head_dim_v == layer.head_dim:
            del settings["head_dim_v"]
        if layer.window or (layer.chunk and self.batch.query_slots > 1):
            settings["causal"] = layer.causal  # left out, it would be true
        workload, sizes = self._sizes()
        return {"workload": workload, "phase": phase} | sizes | settings

    def _sizes(self) -> tuple[str, dict[str, Any]]:
        batch = self.batch
        slots = {"batch": len(batch.keys), "seq_len": batch.query_slots}
        if batch.key_slots != batch.query_slots:
            slots["kv_len"] = batch.key_slots
        if self.layer.page_size:
            if set(batch.queries) == {1}:
                return "decode", {"lengths": list(batch.keys)}
            active = [(q, k) for q, k in zip(batch.queries, batch.keys, strict=True) if q]
            return "paged", {"q_lengths": [q for q, _ in active], "lengths": [k for _, k in active]}
        if batch.pack_len:
            return "varlen", {"lengths": list(batch.keys), "pack_len": batch.pack_len}
        # A contiguous cache is not the `decode` workload, in which SDPA has to gather pages.
        if not batch.padded:
            return "dense", slots
        if batch.queries == batch.keys and "kv_len" not in slots:
            return "varlen", slots | {"lengths": list(batch.keys)}
        lengths = {"q_lengths": list(batch.queries), "lengths": list(batch.keys)}
        return "varlen", slots | {"kv_len": batch.key_slots} | lengths
