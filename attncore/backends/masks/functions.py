"""Calling a user's `mask_mod` and `score_mod`, which take one pair, on many pairs at once."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from attncore.backends.masks.queries import Queries
from attncore.cases.case import Case

ScoreFunction = Callable[[Tensor], Tensor]


def allowed_keys(case: Case, queries: Queries, keys: int, device: torch.device) -> Tensor:
    """What `mask_mod` says, as booleans that broadcast to [..., keys]."""
    assert case.functions.mask_mod
    allowed = _on_all(case.functions.mask_mod, *_indices(case, queries, keys, device))
    if allowed.dtype != torch.bool:
        raise TypeError(f"a mask function must return booleans, not {allowed.dtype}")
    return allowed


def score_function(
    case: Case, queries: Queries, keys: int, device: torch.device
) -> ScoreFunction | None:
    """`score_mod`, if the case has one, as a function of these queries' scores: [..., keys]."""
    if not case.score_mod:
        return None
    score_mod, indices = case.functions.score_mod, _indices(case, queries, keys, device)
    assert score_mod
    return lambda scores: _on_all(score_mod, scores, *indices).to(scores.dtype)


def _indices(case: Case, queries: Queries, keys: int, device: torch.device) -> list[Tensor]:
    """The request, the head, the query and the key. Padding is given a place that exists."""
    place = queries.row.clip(min=0)
    if case.kind.paged:  # a server's query has its position in the request, not its row in the step
        cached = np.subtract(case.key_lengths, case.query_lengths)[queries.request]
        place = (place + cached).clip(0, case.kv_len - 1)
    of_queries = (
        torch.from_numpy(x).to(device)[..., None] for x in (queries.request, queries.head, place)
    )
    return [*of_queries, torch.arange(keys, device=device).view(*[1] * place.ndim, keys)]


def _on_all(function: Callable[..., Tensor], *arguments: Tensor) -> Tensor:
    """The result has size 1 along each axis that it does not depend on."""
    # FlexAttention calls such functions under this mode, in which `table[index]` can be mapped.
    from torch._dynamo._trace_wrapped_higher_order_op import TransformGetItemToIndex

    def on_one(*scalars: Tensor) -> Tensor:
        with TransformGetItemToIndex():
            result = function(*scalars)
        if not isinstance(result, Tensor) or result.ndim:
            raise TypeError("it is given one pair, and must return a tensor of one value")
        return result

    result = _mapped(on_one, *arguments)
    for axis in range(result.ndim):
        result = result.narrow(axis, 0, 1) if result.stride(axis) == 0 else result
    return result


def _mapped(function: Callable[..., Tensor], *arguments: Tensor) -> Tensor:
    """Maps a function of scalars over arguments that broadcast, one axis after another."""
    if arguments[0].ndim == 0:
        return function(*arguments)
    size = max(map(len, arguments))
    axes = tuple(0 if len(x) == size else None for x in arguments)
    mapped = torch.vmap(partial(_mapped, function), axes)
    result: Tensor = mapped(*(x if len(x) == size else x[0] for x in arguments))
    return result
