"""A call's tensors and options, under the names that the kernels give them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from attncore.kernels.arguments import Gpu
from attncore.kernels.paged.settings import Step


class Tensors(NamedTuple):
    """The lengths stand in for those that a call does not have."""

    q: Tensor
    k: Tensor
    v: Tensor
    table: Tensor
    lens: Tensor
    starts: Tensor  # of each request's queries
    sinks: Tensor
    lists: Tensor
    new_k: Tensor
    new_v: Tensor
    places: Tensor  # of those in the cache
    out: Tensor
    lse: Tensor


Scales = tuple[float, float, float]  # of the scores, to base 2; the softcap; and of V
# The values that change from call to call.
VARYING = (
    *(f"{name}_ptr" for name in (*Tensors._fields, "plan", "workspace")),
    *("scale", "softcap", "v_scale"),
)


@dataclass(frozen=True)
class Options:
    """What a call's other arguments decide about its kernels."""

    most_queries: int | None  # None in a decode
    window: int | None
    capped: bool
    sinks: bool
    listed: bool
    appends: bool
    lse: bool
    batch_invariant: bool


def as_read(tensors: Tensors) -> Tensors:
    if tensors.k.element_size() > 1:
        return tensors
    return tensors._replace(k=tensors.k.view(torch.int16), v=tensors.v.view(torch.int16))


def step_of(tensors: Tensors, options: Options, allow_gluon: bool) -> Step:
    q, k, v, table, *_ = as_read(tensors)
    capacity, dim = table.shape[1] * k.shape[1], tensors.out.shape[2]
    most_keys = min(capacity, options.window or capacity)
    strides = [stride for x in (q, k, v) for stride in x.stride()[:-1]]
    addresses = [x.data_ptr() for x in (q, k, v, tensors.out)]
    is_aligned = not any(n % 16 for n in strides + addresses)
    return Step(
        requests=len(table),
        queries=len(q),
        heads_kv=k.shape[2],
        group=q.shape[1] // k.shape[2],
        dim=dim,
        rope=q.shape[2] - dim,
        most_queries=options.most_queries,
        window=options.window,
        most_keys=tensors.lists.shape[1] if options.listed else most_keys,
        key_bytes=k.shape[3] * k.element_size(),
        listed=options.listed,
        batch_invariant=options.batch_invariant,
        suits_gluon=allow_gluon and is_aligned and max(strides) < 2**31,
    )


def fixed_arguments(tensors: Tensors, step: Step, options: Options, gpu: Gpu) -> dict[str, Any]:
    """Those that are the same for every kernel of the step."""
    q, k, v, table, *_ = as_read(tensors)
    pages, page = k.shape[:2]
    is_flat = all(x.stride(0) == page * x.stride(1) and x.stride(1) < 2**31 for x in (k, v))
    return {
        **_strides(q, "q_token", "q_head"),
        **_strides(k, "k_page", "k_slot", "k_head"),
        **_strides(v, "v_page", "v_slot", "v_head"),
        **_strides(tensors.new_k if options.appends else q, "new_k_token", "new_k_head"),
        **_strides(tensors.new_v if options.appends else q, "new_v_token", "new_v_head"),
        "table_stride": table.stride(0),
        "list_stride": tensors.lists.stride(0),
        "list_length": tensors.lists.shape[-1],
        "capacity": table.shape[1] * page,
        "requests": step.requests,
        "tokens": step.queries,
        "group": step.group,
        "heads_kv": step.heads_kv,
        "window": options.window or 0,
        "DIM": step.dim,
        "ROPE": step.rope,
        "PAGE": page,
        "FLAT": is_flat and pages * page < 2**31,
        "PACKED": bool(step.most_queries),
        "WINDOWED": bool(options.window),
        "CAPPED": options.capped,
        "SINKS": options.sinks,
        "LISTED": options.listed,
        "APPENDED": options.appends,
        "LSE": options.lse,
        "CHAINED": gpu.major >= 9,
        "HAS_FP8": gpu.major >= 9,
    }


def _strides(x: Tensor, *names: str) -> dict[str, int]:
    return dict(zip(names, x.stride(), strict=False))
