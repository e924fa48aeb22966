"""A case's input values, without padding, whatever layout a backend takes them in."""

from dataclasses import dataclass

import torch
from torch import Tensor

from attncore.cases.case import Case

DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32}
_EXTREME_LOGIT = -200.0

Outputs = dict[str, Tensor]  # "out" and, after a backward pass, "dq", "dk" and "dv"


@dataclass(frozen=True)
class Inputs:
    """Each is [tokens, heads, dim]."""

    q: Tensor
    k: Tensor
    v: Tensor
    do: Tensor | None  # the output's gradient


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

    q, k, v = random("q"), random("k"), random("v")
    if case.scale:  # as in a model that was trained with this scale, scores have unit variance
        q *= case.head_dim**-0.5 / case.scale
    if kind == "extreme":
        shift_logits(case, q, k, _EXTREME_LOGIT)
    return Inputs(q, k, v, random("out", outliers=False) if case.backward else None)


def shift_logits(case: Case, q: Tensor, k: Tensor, logit: float | Tensor) -> None:
    """Makes channel 0 add the same amount to all of a row's scores."""
    q[..., 0] = logit / case.softmax_scale / 32
    k[..., 0] = 32
