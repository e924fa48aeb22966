"""A case's input values, without padding, whatever layout a backend takes them in."""

from dataclasses import dataclass

import torch
from torch import Tensor

from attncore.cases.case import Case, TensorSpec

DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32}
FP8 = torch.float8_e4m3fn
_EXTREME_LOGIT = -200.0

# "out", perhaps "lse" and, after a backward pass, "dq", "dk" and "dv", as [tokens, heads, dim].
# With sinks, that pass also gives "dsinks", as [1, heads, 1].
Outputs = dict[str, Tensor]


@dataclass(frozen=True)
class Inputs:
    """Tensors [tokens, heads, dim] in the case's dtype. An FP8 cache is held dequantised."""

    q: Tensor
    k: Tensor
    v: Tensor
    do: Tensor | None  # the output's gradient
    sinks: Tensor | None  # one logit for each query head


def make_inputs(
    case: Case, q: Tensor, k: Tensor, v: Tensor, do: Tensor | None, sinks: Tensor | None
) -> Inputs:
    """Rounds K and V to what the cache can hold, and under MLA makes V a view of K."""
    k = as_cached(k, case.tensors["k"])
    v = k[..., : case.dim_v] if case.mla else as_cached(v, case.tensors["v"])
    return Inputs(q, k, v, do, sinks)


def as_cached(x: Tensor, spec: TensorSpec) -> Tensor:
    if spec.dtype != "fp8":
        return x
    limit = torch.finfo(FP8).max
    return (x / spec.scale).clamp_(-limit, limit).to(FP8).to(x.dtype).mul_(spec.scale)


def empty_tensor(case: Case, name: str, device: torch.device) -> Tensor:
    spec = case.tensors[name]
    return torch.empty(spec.tokens, spec.heads, spec.dim, dtype=DTYPES[case.dtype], device=device)


def random_inputs(case: Case, device: torch.device, kind: str, draw: int = 0) -> Inputs:
    """`kind` is a value of the field `inputs`. Each `draw` gives other values."""
    generator = torch.Generator(device).manual_seed(case.seed + draw * 1_000_003)

    def random(name: str, outliers: bool = kind == "outliers") -> Tensor:
        x = empty_tensor(case, name, device).normal_(generator=generator)
        if outliers:  # as in the FlashAttention-3 paper: one value in 1,000 gets N(0, 100) added
            rare = torch.empty_like(x).bernoulli_(0.001, generator=generator)
            x += rare * torch.empty_like(x).normal_(0, 10, generator=generator)
        return x

    q, k = random("q"), random("k")
    v = k if case.mla else random("v")
    do = random("out", outliers=False) if case.backward else None
    sinks = q.new_empty(case.heads_q).normal_(1, 1.5, generator=generator) if case.sinks else None
    if case.scale:  # as in a model that was trained with this scale, scores have unit variance
        q *= case.head_dim**-0.5 / case.scale
    if kind == "extreme":
        shift_logits(case, q, k, _EXTREME_LOGIT)
        sinks = None if sinks is None else sinks + _EXTREME_LOGIT
    return make_inputs(case, q, k, v, do, sinks)


def shift_logits(case: Case, q: Tensor, k: Tensor, logit: float | Tensor) -> None:
    """Makes one channel add the same amount to all of a row's scores."""
    channel = -1 if case.mla else 0  # never one of V's
    q[..., channel] = logit / case.softmax_scale / 32
    k[..., channel] = 32


def perturbed(case: Case, inputs: Inputs, draw: int) -> Inputs:
    """Inputs that differ in every value, but whose scores are much the same.

    A kernel that skips work according to the scores therefore takes as long on them.
    """
    generator = torch.Generator(inputs.q.device).manual_seed(draw)
    noise = inputs.q.new_empty(max(case.head_dim, case.dim_v)).uniform_(-1, 1, generator=generator)
    gains = torch.copysign(0.9 + noise.abs() / 16, noise)  # for each channel
    q, k, v = (x * gains[: x.shape[-1]] for x in (inputs.q, inputs.k, inputs.v))
    do = None if inputs.do is None else inputs.do * gains[: case.dim_v]
    return make_inputs(case, q, k, v, do, inputs.sinks)
