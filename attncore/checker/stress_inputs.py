"""Inputs on which a feature matters, where normal values would let a kernel ignore it."""

from collections.abc import Iterator

import numpy as np
import torch

from attncore.cases.case import Case
from attncore.cases.spans import key_spans
from attncore.checker.inputs import Inputs, make_inputs, random_inputs, shift_logits
from attncore.checker.tokens import places


def scores_near_the_cap(case: Case, device: torch.device) -> Inputs:
    """Normal scores are too small for a cap of 50 to change anything that bf16 can see."""
    assert case.softcap
    x = random_inputs(case, device, "normal", draw=2)
    drawn = x.q[..., 0].float()
    shifts = case.softcap * (drawn.sign() / 2 + drawn.clamp(-2, 2) / 4)  # half the cap to the cap
    shift_logits(case, x.q.mul_(3), x.k, shifts)
    return make_inputs(case, x.q, x.k, x.v, x.do, x.sinks)


def scores_near_the_sinks(case: Case, device: torch.device) -> Inputs:
    """A sink is lost among thousands of keys, so each row's keys are made to weigh about as one."""
    x = random_inputs(case, device, "normal", draw=3)
    request, row = (index.numpy() for index in places(case.query_lengths, torch.device("cpu")))
    start, stop = key_spans(case, request, row)
    shifts = -np.log(np.maximum((stop - start).sum(-1), 1))
    shift_logits(case, x.q, x.k, torch.from_numpy(shifts).to(device)[:, None])
    if case.kv_dtype:
        # Its kernels may round Q. Under a window all rows have one shift, and would err alike.
        x.q.copy_(x.q.to(torch.float8_e4m3fn))
    return make_inputs(case, x.q, x.k, x.v, x.do, x.sinks)


_BY_FEATURE = {
    "softcap": ("scores near the softcap", scores_near_the_cap),
    "sinks": ("scores near the sinks", scores_near_the_sinks),
}


def stress_names(case: Case) -> list[str]:
    return [name for feature, (name, _) in _BY_FEATURE.items() if feature in case.features]


def stress_inputs(case: Case, device: torch.device) -> Iterator[tuple[str, Inputs]]:
    for feature, (name, make) in _BY_FEATURE.items():
        if feature in case.features:
            yield name, make(case, device)
