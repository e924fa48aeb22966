"""A case: one attention problem, fully specified. `build.make_case` is the way to get one."""

import dataclasses
import hashlib
import json
import math
from functools import cached_property, partial
from typing import Any

from attncore.cases import parsers
from attncore.cases.fields import REQUIRED, Field, declare, declare_size
from attncore.cases.masks.band import Band
from attncore.cases.masks.causal import Causal
from attncore.cases.masks.full import Full
from attncore.cases.masks.sliding_window import SlidingWindow
from attncore.cases.masks.tiles import Tiling, Triple
from attncore.cases.parsers import boolean, choice, integer, real
from attncore.cases.workloads import WORKLOADS, Workload
from attncore.errors import InputError, unknown

ITEM_BYTES = {"fp16": 2, "bf16": 2, "fp32": 4}

_TRAINING = ("dense", "varlen")
_TEXT = ("dense", "varlen", "decode")
_RAGGED = ("varlen", "decode")
_PAGED = ("decode",)
_VIDEO = ("video",)
_count = partial(integer, low=0)


@dataclasses.dataclass(frozen=True)
class TensorSpec:
    """One of Q, K, V and the output, without padding: [tokens, heads, dim]."""

    tokens: int
    heads: int
    dim: int
    dtype: str

    @property
    def token_bytes(self) -> int:
        return self.heads * self.dim * ITEM_BYTES[self.dtype]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Case:
    """Each field is declared here and nowhere else. docs/suites.md says what they mean."""

    workload: str = declare_size(
        "dense", partial(choice, names=tuple(WORKLOADS)), "text", "workload"
    )
    phase: str = declare_size(
        "fwd", parsers.phase_name, "text", "phase", headings="mode pass direction"
    )
    dtype: str = declare_size(
        "fp16", parsers.dtype_name, "text", "dtype", headings="data_type precision"
    )
    batch: int = declare_size(
        1,
        partial(integer, high=parsers.MAX_BATCH),
        "int",
        "batch (requests)",
        headings="b bs bsz batch_size",
    )
    # `seq_len` and `kv_len` are the slots of each request, padding included.
    seq_len: int = declare_size(
        REQUIRED,
        integer,
        "int",
        "sequence length (tokens)",
        headings="s n seq seq_length sequence_length seqlen_q q_len n_ctx total_q length",
    )
    kv_len: int = declare_size(
        REQUIRED,
        integer,
        "int",
        "KV length (tokens)",
        headings="seqlen_k seqlen_kv total_kv kv_length context_len context_length",
    )
    heads: tuple[int, int] = declare_size(REQUIRED, parsers.head_counts, "pair", "heads (query/KV)")
    head_dim: int = declare_size(
        REQUIRED,
        partial(integer, high=4096),
        "int",
        "head size (channels)",
        headings="d dim hdim head_size d_head head_dimension",
    )
    causal: bool = declare(False, boolean, "flag", "causal", _TRAINING, "is_causal")
    window: int | None = declare(
        None, integer, "int", "sliding window (tokens)", _TEXT, "window_size sliding_window"
    )
    dropout: float = declare(0.0, parsers.probability, "real", "dropout", _TRAINING, "dropout_p")
    row_pad: int = declare_size(0, _count, "int", "row padding (elements)", _TRAINING)
    packed_qkv: bool = declare_size(False, boolean, "flag", "packed QKV", _TRAINING)
    lengths: tuple[int, ...] | None = declare_size(
        None, parsers.length_list, "ints", "lengths (tokens)", _RAGGED
    )
    min_len: int | None = declare_size(None, _count, "int", "shortest length (tokens)", _RAGGED)
    page_size: int = declare_size(
        16, integer, "int", "page size (tokens)", _PAGED, "block_size", blank_elsewhere=True
    )
    page_order: str = declare_size(
        "shuffled",
        partial(choice, names=("shuffled", "sequential")),
        "text",
        "page order",
        _PAGED,
        blank_elsewhere=True,
    )
    canvas: Triple | None = declare_size(None, parsers.triple, "triple", "canvas (tokens)", _VIDEO)
    tile: Triple | None = declare_size(None, parsers.triple, "triple", "tile (tokens)", _VIDEO)
    tile_window: Triple | None = declare(None, parsers.triple, "triple", "window (tiles)", _VIDEO)
    text_len: int = declare_size(
        0, _count, "int", "text length (tokens)", _VIDEO, blank_elsewhere=True
    )
    text_slots: int = declare_size(
        0, _count, "int", "text slots (tokens)", _VIDEO, blank_elsewhere=True
    )
    scale: float | None = declare(
        None,
        partial(real, low=0.002, high=100),
        "real",
        "softmax scale",
        headings="softmax_scale sm_scale",
    )
    softcap: float | None = declare(
        None,
        partial(real, low=0.1, high=1000),
        "real",
        "softcap",
        _TEXT,
        "logit_cap logits_soft_cap attn_logit_softcapping",
    )
    inputs: str = declare_size(
        "normal", partial(choice, names=("normal", "outliers", "extreme")), "text", "inputs"
    )
    seed: int = declare_size(0, partial(integer, low=0, high=2**32 - 1), "int", "seed")
    tensors_sha256: str | None = declare_size(None, None, "text", "tensors")

    @cached_property
    def id(self) -> str:
        return hashlib.sha256(json.dumps(self.changed(), sort_keys=True).encode()).hexdigest()

    def changed(self) -> dict[str, Any]:
        """The fields that differ from their defaults."""
        defaults = _DEFAULTS | {"kv_len": self.seq_len}
        return {name: value for name, value in self.to_json().items() if value != defaults[name]}

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in FIELDS}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Case":
        tupled: dict[str, Any] = {name: _tupled(value) for name, value in data.items()}
        return cls(**tupled)

    @cached_property
    def features(self) -> frozenset[str]:
        """What a backend must apply, beyond plain attention, to compute this case."""
        features = {name for name in self.changed() if FIELDS[name].feature}
        if not self.sparse:
            features.discard("tile_window")  # a full window is plain attention
        return frozenset(features)

    @property
    def kind(self) -> Workload:
        return WORKLOADS[self.workload]

    @property
    def backward(self) -> bool:
        return self.phase != "fwd"

    # The requests.

    @cached_property
    def key_lengths(self) -> tuple[int, ...]:
        """The valid keys of each request. Padding always follows them."""
        return self.lengths or (self.kv_len - self.text_slots + self.text_len,) * self.batch

    @cached_property
    def query_lengths(self) -> tuple[int, ...]:
        """The valid queries of each request."""
        if self.kind.packed or self.kind.tiled:
            return self.key_lengths
        return (self.seq_len,) * self.batch

    @cached_property
    def padded(self) -> bool:
        """Whether some request has fewer queries or keys than it has slots."""
        return min(self.key_lengths) < self.kv_len or min(self.query_lengths) < self.seq_len

    # The tensors.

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

    @cached_property
    def tensors(self) -> dict[str, TensorSpec]:
        """The shape and dtype of "q", "k", "v" and "out"."""
        queries, keys = sum(self.query_lengths), sum(self.key_lengths)
        return {
            "q": TensorSpec(queries, self.heads_q, self.head_dim, self.dtype),
            "k": TensorSpec(keys, self.heads_kv, self.head_dim, self.dtype),
            "v": TensorSpec(keys, self.heads_kv, self.head_dim, self.dtype),
            "out": TensorSpec(queries, self.heads_q, self.head_dim, self.dtype),
        }

    # The scores and the mask.

    @property
    def softmax_scale(self) -> float:
        return self.scale or 1 / math.sqrt(self.head_dim)

    @cached_property
    def mask(self) -> Band | Tiling:
        if self.sparse:
            return self.tiling
        if self.window:
            return SlidingWindow(self.window)
        return Causal() if self.causal else Full()

    @cached_property
    def tiling(self) -> Tiling:
        if not (self.canvas and self.tile and self.tile_window):
            raise ValueError(f"a {self.workload} case has no tiles")
        return Tiling(self.canvas, self.tile, self.tile_window)

    @property
    def sparse(self) -> bool:
        """Whether this is a video case whose window leaves some tiles out."""
        return self.canvas is not None and self.tiling.extent != self.tiling.grid


FIELDS: dict[str, Field] = {field.name: field.metadata[Field] for field in dataclasses.fields(Case)}
SUITE_FIELDS = {name: field for name, field in FIELDS.items() if field.parse}
_DEFAULTS = {name: field.default for name, field in FIELDS.items()}


def parse_field(name: str, value: object) -> Any:
    """A field's value, from what a user gave for it."""
    parse = FIELDS[name].parse if name in FIELDS else None
    if parse is None:
        raise unknown("field", name, SUITE_FIELDS)
    try:
        return parse(value)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _tupled(value: Any) -> Any:
    return tuple(map(_tupled, value)) if isinstance(value, list) else value
