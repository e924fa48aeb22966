"""A user's own function as a backend."""

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from attncore.backends.layout import Layout, Order
from attncore.backends.libraries.prepared import Prepared
from attncore.backends.options import plain_options
from attncore.backends.tensors import Tensors
from attncore.backends.user.signature import (
    bound_keywords,
    declared,
    free_parameters,
    renaming_hint,
)
from attncore.cases.case import FIELDS, Case
from attncore.errors import InputError

# The options through which a feature is applied, where that is not one option of its own name.
_OPTIONS_FOR = {
    "q_lengths": ("cu_seqlens_q", "cu_seqlens_k"),
    "top_k": ("indices",),
    "kv_dtype": ("k_scale", "v_scale"),
    "two_sided_window": ("causal",),
    "uneven_tiles": ("canvas", "tile"),
    "head_dim_v": (),  # the tensors' shapes say it all
    "mla": (),
}
_OFFSETS = ("cu_seqlens_q", "cu_seqlens_k")
# A function is given each of these that it names, in every case.
_OPTIONS = (
    *("out", "cu_seqlens", "max_seqlen", "lengths", *_OFFSETS, "max_seqlen_q", "max_seqlen_k"),
    *("page_table", "kv_lens", "indices", "k_scale", "v_scale", "canvas", "tile", "text_len"),
    *(name for name, field in FIELDS.items() if field.feature and name not in _OPTIONS_FOR),
)
_SAME_AS = {"cu_seqlens": "cu_seqlens_q", "lengths": "kv_lens"}
# A positive value of one of these changes the result even of a case that does not use it. Other
# names, such as `chunk` and `tile`, are as likely to be a kernel's own block sizes.
_NEVER_HARMLESS = ("causal", "scale", "window", "dropout", "softcap", "tile_window", "head_windows")


class UserKernel:
    """A function whose signature declares what it supports."""

    def __init__(self, function: Callable[..., Any], name: str, version: str) -> None:
        self.function, self.name, self.version = function, name, version
        self.order: Order = declared(function, "layout", "bshd")
        if self.order not in ("bshd", "bhsd"):
            raise InputError(f"{name}.layout must be 'bshd' or 'bhsd', not {self.order!r}")
        self.precision: str | None = declared(function, "precision")
        if self.precision not in ("fp8", "int8"):
            self.precision = None  # the function may have such an attribute for its own ends
        self.lse_base: float = declared(function, "lse_base", math.e)
        if self.lse_base not in (2, math.e):
            raise InputError(f"{name}.lse_base must be 2 or math.e, not {self.lse_base!r}")
        self._bound = bound_keywords(function)  # a case never overrides these
        self._free = free_parameters(function, name, _OPTIONS)
        self.named = {option: p for option, p in self._free.items() if option in _OPTIONS}

    def accept(self, case: Case) -> Layout:
        self._accept_bound_values(case)
        for option in self._needed(case):
            if option not in self.named and option not in self._bound:
                either = "`lengths` or `cu_seqlens`" if option == "lengths" else f"`{option}`"
                hint = renaming_hint(self.name, option, self._free)
                raise NotImplementedError(f"the function takes no {either}{hint}")
        for option, has_it in {"page_table": case.kind.paged, "tile_window": case.tile}.items():
            if self._requires(option) and not has_it:
                raise NotImplementedError(f"a {case.workload} case has no `{option}` to give")
        if self._requires("indices") and not case.top_k:
            raise NotImplementedError("a case without `top_k` has no `indices` to give")
        if not self._packs(case):
            return Layout(self.order, trim="text_len" not in self.named)
        if case.query_lengths != case.key_lengths and "cu_seqlens_q" not in self.named:
            raise NotImplementedError("one `cu_seqlens` cannot describe unequal lengths")
        return Layout("packed", cache_heads_first=case.kind.paged and self.order == "bhsd")

    def _accept_bound_values(self, case: Case) -> None:
        """Declines a case that needs another value than the one that a keyword is bound to."""
        needed, values = self._needed(case), plain_options(case)
        if case.dropout and "dropout" in self._bound:
            raise NotImplementedError("`dropout` is bound, and the checks also call it with 0")
        if case.causal and max(case.query_lengths) > 1:
            needed.append("causal")  # also where a window, a chunk or a cache implies it
        elif max(case.query_lengths) == 1 and "causal" not in needed:
            values["causal"] = self._bound.get("causal")  # one query sees every key either way
        for option, value in self._bound.items():
            is_number = isinstance(value, int | float)
            is_positive = value > 0 if is_number else isinstance(value, tuple | list) and any(value)
            if option not in needed and not (option in _NEVER_HARMLESS and is_positive):
                continue
            if option not in values:  # a tensor, which only the case can supply
                raise NotImplementedError(f"`{option}` is bound, and the case has its own")
            if not _same(value, values[option]):
                raise NotImplementedError(
                    f"`{option}` is bound to {value!r}, and the case needs {values[option]!r}"
                )

    def _packs(self, case: Case) -> bool:
        """Whether the function gets Q, and K and V unless they are paged, without padding."""
        if case.q_lengths or (case.kind.paged and case.kind.packed):
            return True
        if "cu_seqlens" in self.named and not case.kind.paged:
            return True
        has_no_other_way = case.kind.packed and case.padded and "lengths" not in self.named
        return self._requires("cu_seqlens_q") or (has_no_other_way and "cu_seqlens_q" in self.named)

    def _needed(self, case: Case) -> list[str]:
        """The options without which the function would compute something else than the case."""
        features = case.features - ({"causal"} if case.window or case.chunk else set())  # implied
        needed = [option for name in sorted(features) for option in _OPTIONS_FOR.get(name, [name])]
        if case.kind.paged:
            needed.append("page_table")
            lists_say_it = case.top_k and case.top_k_block == 1
            if (case.padded or case.kv_len % case.page_size or case.top_k) and not lists_say_it:
                needed.append("kv_lens")
            if case.kind.packed:
                needed.append("cu_seqlens_q")
        elif case.kind.packed and case.padded and not self._packs(case):
            needed.append("lengths")
        return needed

    def _requires(self, option: str) -> bool:
        return option in self.named and self.named[option].default is inspect.Parameter.empty

    def _value(self, option: str, tensors: Tensors) -> Any:
        if option in _OFFSETS and not self._packs(tensors.case):
            return None
        return tensors.option(_SAME_AS.get(option, option))

    def prepare(self, tensors: Tensors) -> Prepared:
        qkv = (tensors.q, tensors.k, tensors.v)
        out = tensors.q.new_full(tensors.output_shape, torch.nan) if "out" in self.named else None
        given = {name: out if name == "out" else self._value(name, tensors) for name in self.named}
        by_position = [n for n, p in self.named.items() if p.kind is p.POSITIONAL_ONLY]
        by_name = {name: given[name] for name in self.named if name not in by_position}
        call = partial(self.function, *qkv, *(given[n] for n in by_position), **by_name)
        run: Callable[[], Any] = call

        def attend() -> Any:
            nonlocal run
            if out is not None:
                out.detach_()  # or autograd would chain each call's graph onto the one before
            result = run()
            if run is call and callable(result):  # that was its preparation step
                run = result
                result = run()
            if out is None:
                return result
            return (out, result[1]) if isinstance(result, tuple) and len(result) == 2 else out

        return Prepared(attend, precision=self.precision, lse_base=self.lse_base)


def _same(bound: Any, needed: Any) -> bool:
    if isinstance(bound, int | float) and isinstance(needed, int | float):
        return math.isclose(bound, needed, rel_tol=1e-6)
    if isinstance(bound, list | tuple) and isinstance(needed, list | tuple):
        return len(bound) == len(needed) and all(map(_same, bound, needed))
    return bound is needed
