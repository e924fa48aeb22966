"""What a user's callable takes and declares, seen through partials and modules."""

import difflib
import inspect
from collections.abc import Callable, Collection, Mapping
from functools import partial
from inspect import Parameter
from typing import Any

from attncore.errors import InputError, unknown

# What other libraries call our options. These are only ever suggested, never assumed.
_USUAL_NAMES = {
    "is_causal": "causal",
    "sm_scale": "scale",
    "softmax_scale": "scale",
    "dropout_p": "dropout",
    "sliding_window": "window",
    "logits_soft_cap": "softcap",
    "block_table": "page_table",
    "block_tables": "page_table",
    "cache_seqlens": "kv_lens",
    "context_lens": "kv_lens",
    "seq_lens": "kv_lens",
    "o": "out",
    "output": "out",
}
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
_QKV = ("q", "k", "v")


def declared(function: Callable[..., Any], attribute: str, default: Any = None) -> Any:
    """An attribute such as `layout`. A partial that has none has that of what it wraps."""
    found = (getattr(f, attribute) for f in _layers(function) if hasattr(f, attribute))
    return next(found, default)


def name_of(function: Callable[..., Any]) -> str:
    inner = _layers(function)[-1]
    name = str(getattr(inner, "__name__", type(inner).__name__))
    return name if name.isidentifier() else "kernel"  # a lambda


def bound_keywords(function: Callable[..., Any]) -> dict[str, Any]:
    partials = [layer for layer in reversed(_layers(function)) if isinstance(layer, partial)]
    return {name: value for layer in partials for name, value in layer.keywords.items()}


def free_parameters(
    function: Callable[..., Any], name: str, options: Collection[str]
) -> dict[str, Parameter]:
    """The parameters after q, k and v that no partial has bound.

    Raises InputError if the function cannot be called with the tensors and `options` alone.
    """
    *partials, inner = _layers(function)
    if inspect.isclass(inner) and hasattr(inner, "forward"):
        is_autograd_function = hasattr(inner, "backward")
        fix = f"a function that calls {name}.apply" if is_autograd_function else "an instance of it"
        raise InputError(f"{name} is a class; give {fix}")
    if not (signature := _signature(inner)):
        return {}
    filled = sum(len(layer.args) for layer in partials if isinstance(layer, partial))
    parameters = list(signature.parameters.values())
    positional = [p for p in parameters if p.kind in _POSITIONAL]
    tensors = positional[filled : filled + 3]
    others = [p for p in parameters if p not in positional[: filled + 3]]
    kinds = {p.kind for p in others}
    others = [p for p in others if p.kind not in _VARIADIC]

    bound = bound_keywords(function)
    keywords = [p.name for p in others if p.kind is not Parameter.POSITIONAL_ONLY]
    for keyword in bound:
        is_tensor = keyword in [p.name for p in tensors]
        if keyword not in keywords and (is_tensor or Parameter.VAR_KEYWORD not in kinds):
            nothing = "" if keywords else "; it takes none after q, k and v"
            raise InputError(f"{name}: {unknown('option', keyword, keywords)}{nothing}")
    free = {p.name: p for p in others if p.name not in bound}

    if len(tensors) < 3 and Parameter.VAR_POSITIONAL not in kinds:
        needed = [*tensors, *(p for p in free.values() if p.default is p.empty)]
        call = ", ".join(f"{p.name}={p.name if p.name in _QKV else '...'}" for p in needed)
        raise InputError(
            f"{name}{signature} must take q, k and v as its first three arguments. "
            f"Wrap it:\n\n{_wrapper(name, [], call)}"
        )
    for p in free.values():
        if p.default is p.empty and p.name not in options:
            problem = str(unknown("argument", p.name, options))
            if p.name in _USUAL_NAMES:
                problem = f"unknown argument {p.name!r}; did you mean {_USUAL_NAMES[p.name]!r}?"
            raise InputError(
                f"{name}: {problem}\n"
                f"Give it a value, with :{p.name}=VALUE after --kernel's function or with "
                f"functools.partial. Or wrap the function:\n\n{_adapter(name, free, options)}"
            )
    return free


def refuse_unnamed(function: Callable[..., Any], name: str, keywords: Collection[str]) -> None:
    """`**kwargs` would swallow a misspelt keyword, and every value of it would time the same."""
    signature = _signature(_layers(function)[-1])
    parameters = list(signature.parameters.values()) if signature else []
    if not parameters or parameters[-1].kind is not Parameter.VAR_KEYWORD:
        return
    named = [p.name for p in parameters if p.kind not in _VARIADIC]
    for keyword in keywords:
        if keyword not in named:
            problem = unknown("option", keyword, [each for each in named if each not in _QKV])
            raise InputError(
                f"{name}: {problem} (the signature must name it; {parameters[-1]} does not count)"
            )


def renaming_hint(name: str, option: str, free: Mapping[str, Parameter]) -> str:
    """How to pass an option that the function seems to have under another name, if it does."""
    for theirs in free:
        if _USUAL_NAMES.get(theirs) == option:
            wrapper = f"lambda q, k, v, {option}: {name}(q, k, v, {theirs}={option})"
            return f"; if `{theirs}` is that, wrap it: {wrapper}"
    return ""


def _signature(function: Callable[..., Any]) -> inspect.Signature | None:
    try:
        return inspect.signature(getattr(function, "forward", function))
    except (TypeError, ValueError):  # a compiled function may have none
        return None


def _layers(function: Callable[..., Any]) -> list[Callable[..., Any]]:
    """The function, and what each partial or compiled module wraps, outermost first."""
    inner = function.func if isinstance(function, partial) else getattr(function, "_orig_mod", None)
    return [function] if inner is None else [function, *_layers(inner)]


def _adapter(name: str, free: Mapping[str, Parameter], options: Collection[str]) -> str:
    """A wrapper that passes our options under the function's names, with `...` for the rest."""
    arguments, taken = list(_QKV), []
    for p in free.values():
        ours = p.name if p.name in options else _USUAL_NAMES.get(p.name)
        if not ours and p.default is not p.empty:
            continue
        ours = ours or next(iter(difflib.get_close_matches(p.name, options, 1, 0.8)), None)
        if ours and ours not in taken:
            taken.append(ours)
        keyword = "" if p.kind is Parameter.POSITIONAL_ONLY else f"{p.name}="
        arguments.append(keyword + (ours or "..."))
    return _wrapper(name, taken, ", ".join(arguments))


def _wrapper(name: str, options: list[str], arguments: str) -> str:
    parameters = ", ".join([*_QKV, "*", *options] if options else _QKV)
    return f"    def wrapper({parameters}):\n        return {name}({arguments})"
