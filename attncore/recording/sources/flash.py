"""flash-attn 2, 3 and 4. Their functions differ, but give an argument the same name."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor

from attncore.recording.call import Batch
from attncore.recording.patterns import BIAS, OTHER_MASK, Pattern
from attncore.recording.reading import Reading, ReadOnce, describe, lengths_between
from attncore.recording.recorder import Function, Recorder

MODULES = {
    "flash_attn.flash_attn_interface": "flash2",
    "flash_attn_interface": "flash3",
    "flash_attn_3.flash_attn_interface": "flash3",
    "flash_attn.cute.interface": "flash4",
}
_FUNCTIONS = (
    "flash_attn_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_kvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_varlen_qkvpacked_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_with_kvcache",
)
# Each with the remarks that keep a capture from being advised on.
_NOT_IN_SUITES = {
    **dict.fromkeys(("alibi_slopes", "score_mod"), (BIAS,)),
    **dict.fromkeys(("mask_mod", "block_sparse_tensors", "gather_kv_indices"), (OTHER_MASK,)),
    **dict.fromkeys(("qv", "rotary_cos"), ()),
}

Arguments = Mapping[str, Any]


def intercept(recorder: Recorder, module: ModuleType) -> None:
    for name in _FUNCTIONS:
        function = inspect.unwrap(getattr(module, name)) if hasattr(module, name) else None
        if isinstance(function, FunctionType) and not function.__closure__:
            # One of flash-attn 3's two modules may only import the functions of the other.
            if function.__globals__ is vars(module):
                recorder.patches.enter_context(_diverted(function, recorder))
        elif function:
            recorder.findings.notes.add(f"Calls of {module.__name__}.{name} could not be seen.")


@contextmanager
def _diverted(function: FunctionType, recorder: Recorder) -> Iterator[None]:
    """Makes `function`, which must have no closure, run a copy of itself that is recorded.

    The function object itself changes, so this reaches every reference to it, whenever it was
    taken: an import by name, a module's attribute, a `functools.partial`.
    """
    code, defaults = function.__code__, function.__defaults__
    copy = FunctionType(code, function.__globals__, function.__name__, defaults)
    copy.__kwdefaults__ = function.__kwdefaults__
    signature = inspect.signature(function)

    def read(*args: Any, **kwargs: Any) -> Reading:
        given = signature.bind(*args, **kwargs).arguments
        return _read({name: x for name, x in given.items() if x is not None}, recorder.read_once)

    recorded = recorder.wrap(MODULES[function.__globals__["__name__"]], copy, read)
    # transformers chooses what to pass to flash-attn by its signature.
    function.__signature__ = signature  # type: ignore[attr-defined]
    function.__code__, function.__defaults__ = _forward.__code__, None
    function.__kwdefaults__ = {"_diverted_to": recorded}
    try:
        yield
    finally:
        function.__code__, function.__defaults__ = code, defaults
        function.__kwdefaults__ = copy.__kwdefaults__
        del function.__signature__  # type: ignore[attr-defined]


def _forward(*args: Any, _diverted_to: Function, **kwargs: Any) -> Any:
    return _diverted_to(*args, **kwargs)


def windowed(batch: Batch, causal: bool, window_size: tuple[int | None, int | None]) -> Pattern:
    """flash-attn counts the keys on each side of a query, and takes -1 or None for all."""
    left, right = (None if side is None or side < 0 else side for side in window_size)
    if causal or right == 0:
        return Pattern(batch, True, None if left is None else left + 1)
    if left == right:
        return Pattern(batch, False, None if left is None else left + 1)
    return Pattern(batch, remarks=(OTHER_MASK,))


def _read(given: Arguments, read_once: ReadOnce) -> Reading:
    q, k, v = _tensors(given)
    table = given.get("block_table", given.get("page_table"))
    batch = _batch(given, q, k, table, read_once)
    chunk = given.get("attention_chunk") or None
    pattern = windowed(batch, bool(given.get("causal")), given.get("window_size", (-1, -1)))
    for name, remarks in _NOT_IN_SUITES.items():
        if name in given:
            pattern = pattern.remarking(f"passed {name}, which the suite leaves out", *remarks)
    settings: dict[str, Any] = {}
    if table is not None and (pattern.causal or batch.query_slots == 1):
        settings["page_size"] = k.shape[1]
        settings["kv_dtype"] = "fp8" if k.element_size() == 1 else None
    elif table is not None:
        pattern = pattern.remarking("read a paged cache. The suite has contiguous keys there")
    else:
        settings["dropout"] = given.get("dropout_p", 0.0)
        settings["deterministic"] = bool(given.get("deterministic"))
    if q.element_size() == 1:
        settings["dtype"] = torch.bfloat16
        pattern = pattern.remarking("had queries in FP8. The suite has bf16")
    return describe(
        q,
        k,
        v,
        pattern,
        cached=table is not None or "k_cache" in given or "seqused_k" in given,
        chunk=chunk,
        scale=given.get("softmax_scale"),
        softcap=given.get("softcap") or None,
        sinks="learnable_sink" in given,
        **settings,
    )


def _tensors(given: Arguments) -> tuple[Tensor, ...]:
    if "num_heads_q" in given:
        qkv, heads = given["qkv"], given["num_heads_q"]
        return qkv[..., :heads, :], *qkv[..., heads:, :].chunk(2, dim=-2)
    if "qkv" in given:
        return tuple(given["qkv"].unbind(-3))
    if "kv" in given:
        return given["q"], *given["kv"].unbind(-3)
    if "k_cache" in given:
        return given["q"], given["k_cache"], given["v_cache"]
    return given["q"], given["k"], given["v"]


def _batch(
    given: Arguments, q: Tensor, k: Tensor, table: Tensor | None, read_once: ReadOnce
) -> Batch:
    def lengths(*names: str) -> tuple[int, ...] | None:
        """From the first of these arguments that was given."""
        for name in filter(given.__contains__, names):
            x = given[name]
            if name.startswith("cu_"):
                return read_once(x, partial(lengths_between, x), key="offsets")
            return tuple(read_once(x, x.tolist)) if isinstance(x, Tensor) else (x,) * len(queries)
        return None

    queries = lengths("seqused_q", "cu_seqlens_q", "cu_seqlens") or (q.shape[1],) * len(q)
    capacity = k.shape[1] * (1 if table is None else table.shape[1])
    keys = lengths("seqused_k", "cache_seqlens", "cu_seqlens_k", "cu_seqlens")
    if keys and "cache_seqlens" in given:
        # The call first appends any new keys to the cache.
        new = given["k"].shape[1] if "k" in given else 0
        added = lengths("cu_seqlens_k_new") or (new,) * len(keys)
        skipped = lengths("cache_leftpad") or (0,) * len(keys)
        keys = tuple(n + more - less for n, more, less in zip(keys, added, skipped, strict=True))
    return Batch.packed(queries, keys or (capacity,) * len(queries))
