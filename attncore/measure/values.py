"""A case's inputs as plain padded tensors, whatever layout a backend takes them in."""

from dataclasses import dataclass

import torch
from torch import Tensor

from attncore.cases.case import Case

DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32}
_EXTREME_LOGIT = -200.0

Results = dict[str, Tensor]  # "out" and, after a backward pass, "dq", "dk" and "dv"


@dataclass(frozen=True)
class Values:
    """Each is [batch, slots, heads, dim]. Padding holds finite values that must not matter."""

    q: Tensor
    k: Tensor
    v: Tensor
    do: Tensor | None  # the output's gradient; zero on padded rows


def random_values(case: Case, device: torch.device, kind: str, trial: int = 0) -> Values:
    generator = torch.Generator(device).manual_seed(case.seed + trial * 1_000_003)

    def draw(slots: int, heads: int, outliers: bool = kind == "outliers") -> Tensor:
        x = torch.empty(case.batch, slots, heads, case.head_dim, dtype=dtype, device=device)
        x.normal_(generator=generator)
        if outliers:  # as in the FlashAttention-3 paper: one value in 1,000 gets N(0, 100) added
            rare = torch.empty_like(x).bernoulli_(0.001, generator=generator)
            x += rare * torch.empty_like(x).normal_(0, 10, generator=generator)
        return x

    dtype = DTYPES[case.dtype]
    q = draw(case.seq_len, case.heads_q)
    k, v = draw(case.kv_len, case.heads_kv), draw(case.kv_len, case.heads_kv)
    if kind == "extreme":
        shift_logits(case, q, k, _EXTREME_LOGIT)
    do = draw(case.seq_len, case.heads_q, outliers=False) if case.backward else None
    return Values(q, k, v, None if do is None else zero_padding(do, case.q_lengths))


def shift_logits(case: Case, q: Tensor, k: Tensor, logit: float) -> None:
    """Makes channel 0 add the same amount to every score, which softmax should not notice."""
    q[..., 0] = logit / case.scale / 32
    k[..., 0] = 32


def valid_slots(lengths: tuple[int, ...], slots: int, device: torch.device) -> Tensor:
    """[batch, slots], true before each request's padding."""
    return torch.arange(slots, device=device) < torch.tensor(lengths, device=device)[:, None]


def zero_padding(x: Tensor, lengths: tuple[int, ...]) -> Tensor:
    """In place."""
    if min(lengths) < x.shape[1]:
        x.masked_fill_(~valid_slots(lengths, x.shape[1], x.device)[..., None, None], 0)
    return x
