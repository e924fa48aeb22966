"""A user's own function as a backend. docs/your-kernel.md is the contract."""

import hashlib
import importlib.util
import inspect
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from attncore.backends.base import Layout, Prepared, Tensors, refuse_if
from attncore.cases.case import Case
from attncore.errors import InputError, unknown

_OPTIONS = (
    "causal",
    "scale",
    "window",
    "dropout",
    "out",
    "cu_seqlens",
    "max_seqlen",
    "lengths",
    "page_table",
    "kv_lens",
    "canvas",
    "tile",
    "tile_window",
    "text_len",
)


class UserKernel:
    def __init__(self, kernel: str) -> None:
        file, _, name = kernel.rpartition(":")
        self.path = Path(file)
        module = _import(self.path)
        functions = [key for key, value in vars(module).items() if callable(value)]
        if name not in functions:
            raise InputError(f"{self.path.name}: {unknown('function', name, functions)}")
        self.function: Callable[..., Any] = getattr(module, name)
        self.order = getattr(self.function, "layout", "bshd")
        if self.order not in ("bshd", "bhsd"):
            raise InputError(f"{name}.layout must be 'bshd' or 'bhsd', not {self.order!r}")
        self.named = _named_options(self.function, name)

    def version(self, device: torch.device) -> str:
        return hashlib.sha256(self.path.read_bytes()).hexdigest()[:8]

    def accept(self, case: Case, device: torch.device) -> Layout:
        decode, packed = case.workload == "decode", "cu_seqlens" in self.named
        needs = {
            "causal": case.causal and not (case.window and "window" in self.named),
            "window": case.window,
            "dropout": case.dropout,
            "page_table": decode,
            "kv_lens": decode and (case.padded or case.kv_len % case.page_size),
            "lengths": case.workload == "varlen" and case.padded and not packed,
            "tile_window": case.sparse,
        }
        for option, needed in needs.items():
            either = "`lengths` or `cu_seqlens`" if option == "lengths" else f"`{option}`"
            refuse_if(needed and option not in self.named, f"the function takes no {either}")
        for option, belongs in {"page_table": decode, "tile_window": case.tile}.items():
            required = (
                option in self.named and self.named[option].default is inspect.Parameter.empty
            )
            refuse_if(required and not belongs, f"a {case.workload} case has no `{option}` to give")
        if packed and not decode:
            refuse_if(
                case.seq_len != case.kv_len, "one `cu_seqlens` cannot describe unequal lengths"
            )
            return Layout("packed")
        return Layout(self.order, trim="text_len" not in self.named)  # type: ignore[arg-type]

    def prepare(self, case: Case, t: Tensors) -> Prepared:
        out = t.q.new_full(t.q.shape, torch.nan) if "out" in self.named else None
        given = {
            "causal": case.causal,
            "scale": case.scale,
            "window": case.window,
            "dropout": case.dropout,
            "out": out,
            "cu_seqlens": t.cu_seqlens_q,
            "max_seqlen": max(case.q_lengths),
            "lengths": t.kv_lens,
            "kv_lens": t.kv_lens,
            "page_table": t.page_table if case.workload == "decode" else None,
            "canvas": case.canvas,
            "tile": case.tile,
            "tile_window": case.tile_window,
            "text_len": case.text_len,
        }
        by_position = [n for n, p in self.named.items() if p.kind is p.POSITIONAL_ONLY]
        by_name = {name: given[name] for name in self.named if name not in by_position}
        call = partial(self.function, t.q, t.k, t.v, *(given[n] for n in by_position), **by_name)
        run: Callable[[], Any] = call

        def attend() -> Any:
            nonlocal run
            if out is not None:
                out.detach_()  # or autograd would chain each call's graph onto the one before
            result = run()
            if run is call and callable(result):  # that was its preparation step
                run = result
                result = run()
            return result if out is None else out

        return Prepared(attend)


@cache
def _import(path: Path) -> ModuleType:
    name = f"attncore_kernel_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.parent))  # as for a script: its neighbours can be imported
    # Cached bytecode is matched by size and whole seconds, so a quick edit could run stale.
    sys.dont_write_bytecode = True
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


def _named_options(function: Callable[..., Any], name: str) -> dict[str, inspect.Parameter]:
    """The options that the signature names after q, k and v."""
    try:
        signature = inspect.signature(getattr(function, "forward", function))
    except (TypeError, ValueError):
        return {}
    parameters = list(signature.parameters.values())
    tensors = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)][:3]
    if len(tensors) < 3 and not any(p.kind is p.VAR_POSITIONAL for p in parameters):
        raise InputError(f"{name}{signature} must take q, k and v as its first three arguments")
    named = {}
    for p in parameters:
        if p in tensors or p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            continue
        if p.name in _OPTIONS:
            named[p.name] = p
        elif p.default is p.empty:
            raise InputError(f"{name}: {unknown('argument', p.name, _OPTIONS)}")
    return named
