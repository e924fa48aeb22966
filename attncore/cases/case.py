"""A case: one attention problem, fully specified. `build.make_case` is the way to get one."""

import hashlib
import json
import math
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from typing import Any

Triple = tuple[int, int, int]

WORKLOADS = ("dense", "varlen", "decode", "video")
PHASES = ("fwd", "bwd", "fwd_bwd")
ITEM_BYTES = {"fp16": 2, "bf16": 2, "fp32": 4}


@dataclass(frozen=True, kw_only=True)
class Case:
    """Defaults are part of every `case_id`, so they never change. docs/suites.md has meanings."""

    workload: str = "dense"
    phase: str = "fwd"
    dtype: str = "fp16"
    batch: int = 1
    seq_len: int  # query slots per request, padding included
    kv_len: int  # key slots per request, padding included
    heads: tuple[int, int]
    head_dim: int
    causal: bool = False
    window: int | None = None
    dropout: float = 0.0
    row_pad: int = 0
    packed_qkv: bool = False
    lengths: tuple[int, ...] | None = None  # as given, or as drawn from `min_len`
    min_len: int | None = None
    page_size: int = 16
    page_order: str = "shuffled"
    canvas: Triple | None = None
    tile: Triple | None = None
    tile_window: Triple | None = None
    text_len: int = 0
    text_slots: int = 0
    inputs: str = "normal"
    seed: int = 0
    tensors_sha256: str | None = None

    @cached_property
    def id(self) -> str:
        return hashlib.sha256(json.dumps(self.changed(), sort_keys=True).encode()).hexdigest()

    def changed(self) -> dict[str, Any]:
        """The fields that differ from their defaults."""
        defaults = {field.name: field.default for field in fields(self)} | {"kv_len": self.seq_len}
        return {
            k: getattr(self, k) for k, default in defaults.items() if getattr(self, k) != default
        }

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Case":
        tupled: dict[str, Any] = {
            k: tuple(v) if isinstance(v, list) else v for k, v in data.items()
        }
        return cls(**tupled)

    @property
    def heads_q(self) -> int:
        return self.heads[0]

    @property
    def heads_kv(self) -> int:
        return self.heads[1]

    @property
    def group(self) -> int:
        """Query heads per KV head. Query head h reads KV head h // group."""
        return self.heads_q // self.heads_kv

    @property
    def scale(self) -> float:
        return 1 / math.sqrt(self.head_dim)

    @property
    def backward(self) -> bool:
        return self.phase != "fwd"

    @cached_property
    def kv_lengths(self) -> tuple[int, ...]:
        """Valid keys of each request. Padding always follows them."""
        return self.lengths or (self.kv_len - self.text_slots + self.text_len,) * self.batch

    @cached_property
    def q_lengths(self) -> tuple[int, ...]:
        """Valid queries of each request."""
        if self.workload in ("varlen", "video"):
            return self.kv_lengths
        return (self.seq_len,) * self.batch

    @property
    def padded(self) -> bool:
        return min(self.kv_lengths) < self.kv_len

    @property
    def tiling(self) -> "Tiling":
        if not (self.canvas and self.tile and self.tile_window):
            raise ValueError(f"a {self.workload} case has no tiles")
        return Tiling(self.canvas, self.tile, self.tile_window)

    @property
    def sparse(self) -> bool:
        """Whether this is a video case whose window leaves some tiles out."""
        return self.workload == "video" and self.tiling.extent != self.tiling.grid


@dataclass(frozen=True)
class Tiling:
    """How a video canvas is cut into tiles, and how many of them a query tile sees."""

    canvas: Triple
    tile: Triple
    window: Triple

    @property
    def grid(self) -> Triple:
        """Tiles along each axis."""
        t, h, w = (size // step for size, step in zip(self.canvas, self.tile, strict=True))
        return t, h, w

    @property
    def extent(self) -> Triple:
        """Tiles seen along each axis: an even window acts as the next odd one."""
        t, h, w = (min(n, k // 2 * 2 + 1) for n, k in zip(self.grid, self.window, strict=True))
        return t, h, w

    @property
    def tokens(self) -> int:
        return math.prod(self.canvas)

    @property
    def tile_tokens(self) -> int:
        return math.prod(self.tile)
