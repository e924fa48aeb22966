"""The checks of a kernel's dropout, whose mask differs from kernel to kernel."""

import math

import torch

from attncore.cases.case import Case
from attncore.checker.inputs import Inputs, Outputs
from attncore.checker.mask_probe import MaskProbe
from attncore.checker.tokens import places
from attncore.checker.verdict import Verdict, non_finite

_SAME_MASK_TOLERANCE = 0.04


def judge_both_passes(case: Case, inputs: Inputs, outputs: Outputs) -> Verdict:
    """The output is linear in V, so <O, dO> = <V, dV> if both passes drop the same weights."""
    for name, result in outputs.items():
        if verdict := non_finite(case, name, result):
            return verdict
    if inputs.do is None:
        return Verdict()
    device = inputs.q.device
    terms = (outputs["out"].float() * inputs.do).unflatten(1, (case.heads_kv, -1))
    difference = terms.new_zeros(case.batch, case.heads_kv, terms.shape[-1])
    difference.index_add_(0, places(case.query_lengths, device)[0], terms.sum(2))
    difference.index_add_(0, places(case.key_lengths, device)[0], -outputs["dv"].float() * inputs.v)
    if difference.norm() > _SAME_MASK_TOLERANCE * terms.norm():
        return Verdict("dV does not use the dropout mask that the forward pass used")
    return Verdict()


def judge_rate_and_scale(probe: MaskProbe, outputs: Outputs) -> Verdict:
    """On the mask probe, an output counts the marks that were kept, over 1 - p."""
    out, p = outputs["out"], probe.case.dropout
    if verdict := non_finite(probe.case, "out", out):
        return verdict
    totals = torch.zeros(4, dtype=torch.float64, device=out.device)
    for seen, due, limit in probe.read(out):
        kept = seen * (1 - p)
        uneven = (kept - kept.round().clamp(min=0).minimum(due)).abs() > limit
        changed = (seen - due).abs() > limit
        parts = (kept.round(), due.expand_as(kept), uneven, changed)
        totals += torch.stack([part.sum(dtype=torch.float64) for part in parts])
    kept_marks, marks, uneven_marks, changed_marks = totals.tolist()
    if not changed_marks and marks * p > 20:
        return Verdict(f"dropout is not applied, though p = {p:g}")
    if uneven_marks:
        return Verdict("under dropout, the weights that are kept are not scaled by 1 / (1 - p)")
    rate = 1 - kept_marks / marks
    # Kernels draw 8 random bits for each weight, which rounds p.
    if abs(rate - p) > 1 / 256 + 5 * math.sqrt(p * (1 - p) / marks) + 2 / marks:
        return Verdict(f"dropout drops {rate:.3f} of the weights, not {p:g}")
    return Verdict()
