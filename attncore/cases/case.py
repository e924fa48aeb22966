"""A case: one attention problem, fully specified. `build.make_case` is the way to get one."""

import dataclasses
import hashlib
import json
import math
from functools import cached_property, partial
from typing import Any

from attncore.cases import parsers
from attncore.cases.fields import REQUIRED, Field, declare, declare_size
from attncore.cases.masks.causal import Causal
from attncore.cases.masks.chunked import Chunked
from attncore.cases.masks.full import Full
from attncore.cases.masks.function import FunctionMask, Functions
from attncore.cases.masks.mask import Mask
from attncore.cases.masks.tiles import Tiling, Triple
from attncore.cases.masks.top_k import TopK
from attncore.cases.masks.window import Window
from attncore.cases.parsers import MAX_BATCH, boolean, choice, integer, one_size, real
from attncore.cases.requests import parse_requests
from attncore.cases.workloads import WORKLOADS, Workload
from attncore.errors import InputError, unknown

MOST_DECODE_QUERIES = 8  # a request with more is a chunk of a prompt
ITEM_BYTES = {"fp16": 2, "bf16": 2, "fp32": 4, "fp8": 1}
# What multiplies the values of an FP8 cache. Each has three significant bits at most, so that its
# product with an e4m3 number is exact in bf16.
_K_SCALE, _V_SCALE = 3 / 16, 5 / 16

_TRAINING = ("dense", "varlen")
_TEXT = ("dense", "varlen", "decode", "paged")
_RAGGED = ("varlen", "decode", "paged")
_PAGED = ("decode", "paged")
_VIDEO = ("video",)
_count = partial(one_size, low=0)
_channels = partial(one_size, high=4096)
_list_size = partial(one_size, high=2**16)
_page_order = partial(choice, names=("shuffled", "sequential"))
_inputs = partial(choice, names=("normal", "outliers", "extreme"))


@dataclasses.dataclass(frozen=True)
class TensorSpec:
    """One of Q, K, V and the output, without padding: [tokens, heads, dim]."""

    tokens: int
    heads: int
    dim: int
    dtype: str
    scale: float = 1.0  # the stored values are multiplied by it
    is_view: bool = False  # V is the first channels of K, and has no memory of its own

    @property
    def token_bytes(self) -> int:
        return 0 if self.is_view else self.heads * self.dim * ITEM_BYTES[self.dtype]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Case:
    """Each field is declared here and nowhere else. docs/suites.md says what they mean."""

    workload: str = declare_size("dense", partial(choice, names=WORKLOADS), "text", "workload")
    phase: str = declare_size("fwd", parsers.phase_name, "text", "phase")
    dtype: str = declare_size("fp16", parsers.dtype_name, "text", "dtype")
    batch: int = declare_size(1, partial(one_size, high=MAX_BATCH), "int", "batch (requests)")
    # `seq_len` and `kv_len` are the slots of each request, padding included.
    seq_len: int = declare_size(REQUIRED, one_size, "int", "sequence length (tokens)")
    kv_len: int = declare_size(REQUIRED, one_size, "int", "KV length (tokens)")
    heads: tuple[int, int] = declare_size(REQUIRED, parsers.head_counts, "pair", "heads (query/KV)")
    head_dim: int = declare_size(REQUIRED, _channels, "int", "head size (channels)")
    head_dim_v: int | None = declare(None, _channels, "int", "V head size (channels)")
    mla: bool = declare(False, boolean, "flag", "MLA", _PAGED)
    kv_dtype: str | None = declare(None, parsers.cache_dtype, "text", "KV dtype", _PAGED)
    causal: bool = declare(False, boolean, "flag", "causal", _TRAINING)
    window: int | None = declare(None, parsers.window_size, "int", "sliding window (tokens)", _TEXT)
    chunk: int | None = declare(None, one_size, "int", "chunk (tokens)", _TEXT)
    top_k: int | None = declare(None, _list_size, "int", "top-k (keys or blocks)", _PAGED)
    top_k_block: int = declare(
        1, _list_size, "int", "top-k block (keys)", _PAGED, blank_elsewhere=True
    )
    deterministic: bool = declare(False, boolean, "flag", "deterministic", _TRAINING)
    batch_invariant: bool = declare(False, boolean, "flag", "batch invariant", _TEXT)
    dropout: float = declare(0.0, parsers.probability, "real", "dropout", _TRAINING)
    row_pad: int = declare_size(0, _count, "int", "row padding (elements)", _TRAINING)
    packed_qkv: bool = declare_size(False, boolean, "flag", "packed QKV", _TRAINING)
    pack_len: int | None = declare_size(
        None, one_size, "int", "packed length (tokens)", ("varlen",)
    )
    requests: str | None = declare_size(None, parse_requests, "text", "requests", ("paged",))
    q_lengths: tuple[int, ...] | None = declare(
        None, parsers.length_list, "ints", "query lengths (tokens)", ("varlen", "paged")
    )
    lengths: tuple[int, ...] | None = declare_size(
        None, parsers.length_list, "ints", "lengths (tokens)", _RAGGED
    )
    min_len: int | None = declare_size(None, _count, "int", "shortest length (tokens)", _RAGGED)
    median_len: int | None = declare_size(None, one_size, "int", "median length (tokens)", _RAGGED)
    len_sigma: float | None = declare_size(
        None, partial(real, low=0.01, high=10), "real", "spread of lengths (sigma)", _RAGGED
    )
    page_size: int = declare_size(
        16, one_size, "int", "page size (tokens)", _PAGED, blank_elsewhere=True
    )
    page_order: str = declare_size(
        "shuffled", _page_order, "text", "page order", _PAGED, blank_elsewhere=True
    )
    canvas: Triple | None = declare_size(None, parsers.triple, "triple", "canvas (tokens)", _VIDEO)
    tile: Triple | None = declare_size(None, parsers.triple, "triple", "tile (tokens)", _VIDEO)
    tile_window: Triple | None = declare(None, parsers.triple, "triple", "window (tiles)", _VIDEO)
    head_windows: tuple[Triple, ...] | None = declare(
        None, parsers.triples, "triples", "windows by head (tiles)", _VIDEO
    )
    text_len: int = declare_size(
        0, _count, "int", "text length (tokens)", _VIDEO, blank_elsewhere=True
    )
    text_slots: int = declare_size(
        0, _count, "int", "text slots (tokens)", _VIDEO, blank_elsewhere=True
    )
    scale: float | None = declare(None, partial(real, low=0.002, high=100), "real", "softmax scale")
    softcap: float | None = declare(
        None, partial(real, low=0.1, high=1000), "real", "softcap", _TEXT
    )
    sinks: bool = declare(False, boolean, "flag", "sinks", _TEXT)
    inputs: str = declare_size("normal", _inputs, "text", "inputs")
    seed: int = declare_size(0, partial(integer, low=0, high=2**32 - 1), "int", "seed")
    tensors_sha256: str | None = declare_size(None, None, "text", "tensors")
    # A user's functions: their names, a hash of what they compute here, and the mask in brief.
    mask_mod: str | None = declare(None, None, "text", "mask function", _TEXT, in_id=False)
    score_mod: str | None = declare(None, None, "text", "score function", _TEXT, in_id=False)
    functions_sha256: str | None = declare_size(None, None, "text", "functions", _TEXT)
    mask_summary: str | None = declare_size(None, None, "text", "mask", _TEXT, in_id=False)
    functions: Functions = dataclasses.field(default=Functions(), compare=False, repr=False)

    @cached_property
    def id(self) -> str:
        identity = {name: value for name, value in self.changed().items() if FIELDS[name].in_id}
        return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()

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
        """What a backend must apply, beyond its workload's plain attention, to compute this case.

        These are the names of fields, and "two_sided_window" and "uneven_tiles".
        """
        features = {name for name in self.changed() if FIELDS[name].feature}
        if not self.sparse:
            features -= {"tile_window", "head_windows"}  # a full window is plain attention
        if self.kind.paged:
            features -= {"causal", "q_lengths"}  # these are what a server's step is
        if self.two_sided:
            features.add("two_sided_window")
        if self.sparse and not self.tiling.divides:
            features.add("uneven_tiles")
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
        if self.q_lengths:
            return self.q_lengths
        if self.kind.tiled or (self.kind.packed and not self.kind.paged):
            return self.key_lengths
        return (self.seq_len,) * self.batch

    @property
    def ragged(self) -> bool:
        """Whether each request has lengths of its own."""
        return bool(self.lengths or self.q_lengths)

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

    @property
    def dim_v(self) -> int:
        """The channels of V and of the output."""
        return self.head_dim_v or self.head_dim

    @cached_property
    def tensors(self) -> dict[str, TensorSpec]:
        """The shape and dtype of "q", "k", "v" and "out"."""
        queries, keys = sum(self.query_lengths), sum(self.key_lengths)
        dim, dim_v = self.head_dim, self.dim_v
        cache_dtype, k_scale, v_scale = self.dtype, 1.0, 1.0
        if self.kv_dtype:
            cache_dtype, k_scale = self.kv_dtype, _K_SCALE
            v_scale = _K_SCALE if self.mla else _V_SCALE
        return {
            "q": TensorSpec(queries, self.heads_q, dim, self.dtype),
            "k": TensorSpec(keys, self.heads_kv, dim, cache_dtype, k_scale),
            "v": TensorSpec(keys, self.heads_kv, dim_v, cache_dtype, v_scale, is_view=self.mla),
            "out": TensorSpec(queries, self.heads_q, dim_v, self.dtype),
        }

    # The scores and the mask.

    @property
    def softmax_scale(self) -> float:
        return self.scale or 1 / math.sqrt(self.head_dim)

    @property
    def two_sided(self) -> bool:
        return bool(self.window) and not self.causal and not self.kind.paged

    @cached_property
    def masks(self) -> tuple[Mask, ...]:
        """Query head h has mask h modulo their number. Only `head_windows` gives several."""
        if self.mask_mod:
            plain = self.without_mask_mod.mask
            return (FunctionMask(plain, self.heads_q, self.mask_summary or ""),)
        if self.top_k:
            return (TopK(self.top_k, self.top_k_block, self.seed),)
        if self.sparse:
            return self.tilings
        if self.chunk:
            return (Chunked(self.chunk),)
        if self.window:
            return (Window(self.window, ahead=self.window - 1 if self.two_sided else 0),)
        return (Causal() if self.causal else Full(),)

    @property
    def mask(self) -> Mask:
        """The first head's mask."""
        return self.masks[0]

    @cached_property
    def without_mask_mod(self) -> "Case":
        return dataclasses.replace(self, mask_mod=None, mask_summary=None)

    @cached_property
    def tilings(self) -> tuple[Tiling, ...]:
        """A video's tiles, with each of its windows. Other workloads have none."""
        if not (self.canvas and self.tile):
            return ()
        windows = self.head_windows or filter(None, [self.tile_window])
        return tuple(Tiling(self.canvas, self.tile, window) for window in windows)

    @property
    def tiling(self) -> Tiling:
        if not self.tilings:
            raise ValueError(f"this {self.workload} case has no tiles")
        return self.tilings[0]

    @cached_property
    def sparse(self) -> bool:
        """Whether this is a video case in which some window leaves tiles out."""
        return any(tiling.extent != tiling.grid for tiling in self.tilings)


FIELDS: dict[str, Field] = {
    field.name: field.metadata[Field] for field in dataclasses.fields(Case) if field.metadata
}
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
