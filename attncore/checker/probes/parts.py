"""What the probes share."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from attncore.cases.case import Case
from attncore.checker.inputs import DTYPES, Inputs, as_cached, empty_tensor, make_inputs

KEY_LEVEL = 32.0  # the largest value of K in a channel that sets scores
MARK = 64.0  # a value of V that keeps 1/keys of it clear of fp16's subnormal numbers
_CHUNK = 2**26


def zeros(case: Case, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """Q, K and V."""
    q, k = (empty_tensor(case, name, device).zero_() for name in "qk")
    return q, k, k[..., : case.dim_v] if case.mla else empty_tensor(case, "v", device).zero_()


def probe_inputs(
    case: Case, q: Tensor, k: Tensor, v: Tensor, do: Tensor | None = None, lowest_score: float = 0
) -> Inputs:
    """Any sinks are put so far below the scores that they weigh nothing."""
    sinks = q.new_full((case.heads_q,), lowest_score - 32) if case.sinks else None
    return make_inputs(case, q, k, v, do, sinks)


def score_channels(case: Case) -> list[int]:
    """The channels of Q and K that a probe may set scores with. Under MLA, V has the others."""
    return list(range(case.dim_v if case.mla else 0, case.head_dim))


def query_value(case: Case, score: float) -> float:
    """The value of Q that gives a score of up to `score` with K at `KEY_LEVEL`.

    It has so few bits that a kernel which rounds Q to FP8, perhaps only for its cached keys, does
    not change it.
    """
    fraction, exponent = math.frexp(score / KEY_LEVEL / case.softmax_scale)
    value = math.ldexp(math.trunc(fraction * 16) / 16, exponent)
    return float(torch.tensor(value).to(DTYPES[case.dtype]))


def as_stored(case: Case, name: str, values: Tensor) -> Tensor:
    """Values as K or V can hold them, in fp32."""
    return as_cached(values.to(DTYPES[case.dtype]), case.tensors[name]).float()


def final_scores(case: Case, products: Tensor) -> Tensor:
    scores = products * case.softmax_scale
    return case.softcap * (scores / case.softcap).tanh() if case.softcap else scores


def weight_error(case: Case) -> float:
    """The relative error of one rounded weight, which in fp16 is subnormal among many keys."""
    subnormal = case.kv_len * 2.0**-25 if case.dtype == "fp16" else 0
    return max(torch.finfo(DTYPES[case.dtype]).eps / 2, 2.0**-11) + subnormal


def random_signs(like: Tensor, generator: torch.Generator) -> Tensor:
    return torch.empty_like(like).bernoulli_(generator=generator).mul_(2).sub_(1)


def row_chunks(result: Tensor) -> Iterator[slice]:
    """Slices of a result's rows, small enough to be held several times in fp32."""
    step = max(_CHUNK // result[0].numel(), 1)
    return (slice(at, at + step) for at in range(0, len(result), step))
