"""What a user's callable takes and declares, seen through partials and modules."""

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


def declared(function: Callable[..., Any], attribute: str, default: Any = None) -> Any:
    """An attribute such as `layout`. A partial that has none has that of what it wraps."""
    found = (getattr(f, attribute) for f in _layers(function) if hasattr(f, attribute))
    return next(found, default)


def name_of(function: Callable[..., Any], unnamed: str = "kernel") -> str:
    inner = _layers(function)[-1]
    name = str(getattr(inner, "__name__", type(inner).__name__))
    return name if name.isidentifier() else unnamed  # a lambda


def bound_keywords(function: Callable[..., Any]) -> dict[str, Any]:
    partials = [layer for layer in reversed(_layers(function)) if isinstance(layer, partial)]
    return {name: value for layer in partials for name, value in layer.keywords.items()}


def free_parameters(
    function: Callable[..., Any], name: str, options: Collection[str]
) -> dict[str, Parameter]:
    """The parameters after q, k and v that no partial has bound.

    Raises InputError if the function cannot be called with the tensors and `options` alone.
    """
    inner = _layers(function)[-1]
    if inspect.isclass(inner) and hasattr(inner, "forward"):
        raise InputError(f"{name} is a class; give an instance, or a function that calls it")
    if not (signature := _signature(function)):
        return {}
    kinds = [p.kind for p in signature.parameters.values()]
    if sum(kind in _POSITIONAL for kind in kinds) < 3 and Parameter.VAR_POSITIONAL not in kinds:
        raise InputError(
            f"{name}{signature} must take q, k and v as its first three arguments. "
            "Wrap it in a function that does."
        )
    bound = bound_keywords(function)
    # The user's own partial may bind a keyword that goes to `**kwargs`.
    takes_any = Parameter.VAR_KEYWORD in kinds
    refuse_unnamed(function, name, bound.keys() & {"q", "k", "v"} if takes_any else bound)
    free = {p.name: p for p in _after_tensors(signature) if p.name not in bound}
    for p in free.values():
        if p.default is p.empty and p.name not in options:
            problem = str(unknown("argument", p.name, options))
            if p.name in _USUAL_NAMES:
                problem = f"unknown argument {p.name!r}; did you mean {_USUAL_NAMES[p.name]!r}?"
            raise InputError(
                f"{name}: {problem}\n"
                f"Give it a value, with :{p.name}=VALUE after --kernel's function or with "
                f"functools.partial. Or wrap the function:\n\n{_wrapper(name, free, options)}"
            )
    return free


def refuse_unnamed(function: Callable[..., Any], name: str, keywords: Collection[str]) -> None:
    """`**kwargs` would swallow a misspelt keyword, and every value of it would time the same."""
    if not (signature := _signature(function)):
        return
    named = [p.name for p in _after_tensors(signature) if p.kind is not p.POSITIONAL_ONLY]
    for keyword in keywords:
        if keyword not in named:
            rule = "its signature must name it, after q, k and v; **kwargs does not count"
            raise InputError(f"{name}: {unknown('option', keyword, named)} ({rule})")


def renaming_hint(name: str, option: str, free: Mapping[str, Parameter]) -> str:
    """How to pass an option that the function seems to have under another name, if it does."""
    for theirs in free:
        if _USUAL_NAMES.get(theirs) == option:
            wrapper = f"lambda q, k, v, {option}: {name}(q, k, v, {theirs}={option})"
            return f"; if `{theirs}` is that, wrap it: {wrapper}"
    return ""


def _signature(function: Callable[..., Any]) -> inspect.Signature | None:
    """That of the innermost function, less the positions that partials have filled."""
    *outer, inner = _layers(function)
    filled = [value for layer in outer if isinstance(layer, partial) for value in layer.args]
    try:
        return inspect.signature(partial(getattr(inner, "forward", inner), *filled))
    except (TypeError, ValueError):  # a compiled function may have none
        return None


def _after_tensors(signature: inspect.Signature) -> list[Parameter]:
    parameters = list(signature.parameters.values())
    tensors = [p for p in parameters[:3] if p.kind in _POSITIONAL]
    return [p for p in parameters[len(tensors) :] if p.kind not in _VARIADIC]


def _layers(function: Callable[..., Any]) -> list[Callable[..., Any]]:
    """The function, and what each partial or compiled module wraps, outermost first."""
    inner = function.func if isinstance(function, partial) else getattr(function, "_orig_mod", None)
    return [function] if inner is None else [function, *_layers(inner)]


def _wrapper(name: str, free: Mapping[str, Parameter], options: Collection[str]) -> str:
    """A function that passes our options under this one's names, with `...` for the rest."""
    parameters, arguments = ["q", "k", "v"], ["q", "k", "v"]
    for p in free.values():
        ours = p.name if p.name in options else _USUAL_NAMES.get(p.name)
        if ours and ours not in parameters:
            parameters.append(ours)
        if ours or p.default is p.empty:
            keyword = "" if p.kind is p.POSITIONAL_ONLY else f"{p.name}="
            arguments.append(keyword + (ours or "..."))
    call = f"{name}({', '.join(arguments)})"
    return f"    def wrapper({', '.join(parameters)}):\n        return {call}"
