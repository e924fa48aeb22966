"""Inputs on which a feature matters, where normal values would let a kernel ignore it."""

from collections.abc import Iterator

import torch

from attncore.cases.case import Case
from attncore.checker.inputs import FP8, Inputs, make_inputs, random_inputs, shift_logits
from attncore.checker.probes import parts
from attncore.checker.visibility import visibility_of

_TIMES_THE_CAP = 128  # exp overflows in fp32 from 88
_CHANNELS_PAST_THE_CAP = 8


def scores_near_the_cap(case: Case, device: torch.device) -> Inputs:
    """Normal scores are too small for a cap of 50 to change anything that bf16 can see."""
    assert case.softcap
    x = random_inputs(case, device, "normal", draw=2)
    drawn = x.q[..., 0].float()
    shifts = case.softcap * (drawn.sign() / 2 + drawn.clamp(-2, 2) / 4)  # half the cap to the cap
    shift_logits(case, x.q.mul_(3), x.k, shifts)
    return make_inputs(case, x.q, x.k, x.v, x.do, x.sinks)


def scores_far_past_the_cap(case: Case, device: torch.device) -> Inputs:
    """A tanh that is made from exponentials overflows here, and one from a polynomial diverges."""
    assert case.softcap
    x = random_inputs(case, device, "normal", draw=4)
    # Several channels share the score, so that a kernel which rounds Q to FP8 can still hold it.
    channels = parts.score_channels(case)[-_CHANNELS_PAST_THE_CAP:]
    size = parts.query_value(case, _TIMES_THE_CAP * case.softcap / len(channels))
    size = min(size, torch.finfo(FP8 if case.kv_dtype else x.q.dtype).max)
    x.q[..., channels] = size * x.q[..., channels[:1]].sign()
    x.k[..., channels] = parts.KEY_LEVEL
    return make_inputs(case, x.q, x.k, x.v, x.do, x.sinks)


def equal_scores(case: Case, device: torch.device) -> Inputs:
    """No score or weight is rounded here, so what a short accumulator loses of V's sum shows."""
    x = random_inputs(case, device, "normal", draw=5)
    channel = parts.score_channels(case)[0]
    # A kernel that quantises Q may divide by its largest value.
    x.q.zero_()[..., channel], x.k[..., channel] = 1, 0
    return make_inputs(case, x.q, x.k, x.v, x.do, x.sinks)


def scores_near_the_sinks(case: Case, device: torch.device) -> Inputs:
    """A sink is lost among thousands of keys, so each row's keys are made to weigh about as one."""
    x = random_inputs(case, device, "normal", draw=3)
    shift_logits(case, x.q, x.k, -visibility_of(case, device).keys.clamp(min=1).log())
    if case.kv_dtype:
        # Its kernels may round Q. Under a window all rows have one shift, and would err alike.
        x.q.copy_(x.q.to(torch.float8_e4m3fn))
    return make_inputs(case, x.q, x.k, x.v, x.do, x.sinks)


def larger_scores(case: Case, device: torch.device) -> Inputs:
    """A `score_mod` may bend only the scores that normal values seldom reach."""
    x = random_inputs(case, device, "normal", draw=7)
    return make_inputs(case, x.q.mul_(4), x.k, x.v, x.do, x.sinks)


_BY_FEATURE = (
    ("softcap", "scores near the softcap", scores_near_the_cap),
    ("softcap", "scores far past the softcap", scores_far_past_the_cap),
    ("sinks", "scores near the sinks", scores_near_the_sinks),
    ("score_mod", "scores four times as large", larger_scores),
)


def stress_names(case: Case) -> list[str]:
    return [name for feature, name, _ in _BY_FEATURE if feature in case.features]


def stress_inputs(case: Case, device: torch.device) -> Iterator[tuple[str, Inputs]]:
    for feature, name, make in _BY_FEATURE:
        if feature in case.features:
            yield name, make(case, device)
