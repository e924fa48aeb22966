"""The checks of a kernel's dropout, whose mask differs from kernel to kernel."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from attncore.cases.case import Case
from attncore.checker.bounds import row_bounds
from attncore.checker.error_map import SUBJECTS, ErrorMap
from attncore.checker.inputs import Inputs, Outputs, empty_tensor
from attncore.checker.probes import parts
from attncore.checker.probes.mask import MaskProbe
from attncore.checker.probes.shared_masks import sharing_a_mask
from attncore.checker.reference import Expected
from attncore.checker.tokens import places
from attncore.checker.verdict import Verdict, first_non_finite, non_finite, unless_within
from attncore.checker.visibility import Visibility

MIN_HEAD_SIZE = 3
_SAME_MASK_TOLERANCE = 0.04
_P_ROUNDING = 1 / 256  # kernels draw 8 random bits for each weight
_TIMES_ROW_BOUND = 1.5  # the scaling is one more rounding
_DO = 16.0  # keeps dS clear of fp16's subnormal numbers
_ROUNDINGS = 6  # that a row of dQ or dK may be off
_SPARE_CHANNELS = 16  # in a few channels, a sum of random signs can be far above its usual size


def judge_both_passes(case: Case, inputs: Inputs, outputs: Outputs) -> Verdict:
    """The output is linear in V, so <O, dO> = <V, dV> if both passes drop the same weights."""
    if verdict := first_non_finite(case, outputs):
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
        counted = (kept.round(), due.expand_as(kept), uneven, changed)
        totals += torch.stack([x.sum(dtype=torch.float64) for x in counted])
    kept_marks, marks, uneven_marks, changed_marks = totals.tolist()
    marks = max(marks, 1)  # a user's mask may hide them all
    if not changed_marks and marks * p > 20:
        return Verdict(f"dropout is not applied, though p = {p:g}")
    if uneven_marks:
        return Verdict("under dropout, the weights that are kept are not scaled by 1 / (1 - p)")
    rate = 1 - kept_marks / marks
    if sharing := sharing_a_mask(probe, out, rate):
        return Verdict(f"dropout's mask is not random: {sharing} drop the same keys")
    if abs(rate - p) > _P_ROUNDING + 5 * math.sqrt(p * (1 - p) / marks) + 2 / marks:
        return Verdict(f"dropout drops {rate:.3f} of the weights, not {p:g}")
    return Verdict()


def with_marked_values(case: Case, inputs: Inputs) -> Inputs:
    """Each channel of V is zero but for one key of a request, so an output lists single weights."""
    request, key = places(case.key_lengths, inputs.v.device)
    spacing = (request.new_tensor(case.key_lengths) // case.dim_v).clamp(min=1)[request]
    channel = torch.arange(case.dim_v, device=key.device)
    is_marked = key[:, None] == channel * spacing[:, None]
    v = (parts.MARK * is_marked[:, None]).to(inputs.v.dtype).expand_as(inputs.v).contiguous()
    return replace(inputs, v=v, do=None)


def judge_kept_weights(
    case: Case, references: dict[str | None, Expected], outputs: Outputs, precision: str | None
) -> Verdict:
    """With marked values, each output is either dropped, or the reference's over 1 - p."""
    if verdict := first_non_finite(case, outputs):
        return verdict.prefaced("under dropout,")
    expected = references[precision]
    found = outputs["out"][expected.token, expected.head].double() * (1 - case.dropout)
    due = expected.value.where(found != 0, 0)
    slack = _P_ROUNDING / (1 - case.dropout)  # it may scale by the p that it has rounded
    factor = ((found * due).sum() / due.square().sum()).nan_to_num(1).clamp(1 - slack, 1 + slack)
    error = (found - factor * due).norm(dim=-1)
    ratio = error / (_TIMES_ROW_BOUND * row_bounds("out", expected))
    errors = ErrorMap(case, "out", expected.token, expected.head, ratio)
    return unless_within("under dropout, the weights that are kept have other values", errors)


class DropoutProbe:
    """Inputs on which one call's output and dV say what its dQ and dK must be, whatever its mask.

    With M the scaled mask, dS = P (M dP − D). Scores are zero, so P is 1/keys. In channel 0, V and
    dO are constant, so dP is too, and D is in the output. In some channels K equals V, so the
    output there is the part of dQ that has M. In the others Q equals dO, so dV is that part of dK.
    """

    def __init__(self, visibility: Visibility) -> None:
        case, device = self.case, self.device = visibility.case, visibility.device
        self._visibility = visibility
        channels = min(case.head_dim, case.dim_v)
        middle = (channels + 1) // 2
        self._of_keys, self._of_queries = slice(1, middle), slice(middle, channels)
        generator = torch.Generator(device).manual_seed(case.seed)
        q, k, v = parts.zeros(case, device)
        do = empty_tensor(case, "out", device).zero_()
        signs = parts.random_signs(k[:, :1, self._of_keys], generator)
        k[..., self._of_keys] = v[..., self._of_keys] = signs
        q[..., self._of_queries] = parts.random_signs(q[..., self._of_queries], generator)
        do[..., self._of_queries] = _DO * q[..., self._of_queries]
        v[..., 0], do[..., 0] = 1, _DO
        self.inputs = parts.probe_inputs(case, q, k, v, do)

        self._p = (visibility.keys > 0) / visibility.keys.clamp(min=1)
        running_total = torch.nn.functional.pad(signs[:, 0].float().T.cumsum(1), (1, 0)).T
        self._mean_k = visibility.between(running_total) * self._p[..., None]
        ones = q.new_ones(*q.shape[:2], 1)
        # The sums of the squared weights that go into each row.
        self._weights2 = {"dq": self._p, "dk": visibility.over_queries(ones, self._p**2)[..., 0]}

    def judge(self, outputs: Outputs, precision: str | None) -> Verdict:
        if verdict := first_non_finite(self.case, outputs):
            return verdict.prefaced("under dropout,")
        out, q = outputs["out"].float(), self.inputs.q[..., self._of_queries]
        kept = out[..., 0]  # the sum of each row's weights after dropout
        dq = out[..., self._of_keys] - kept[..., None] * self._mean_k
        verdict = self._compare("dq", outputs["dq"][..., self._of_keys], dq, precision)
        if not verdict.problem:
            dk = outputs["dv"][..., self._of_queries].float() / _DO
            dk -= self._visibility.over_queries(q, kept * self._p)
            verdict = self._compare("dk", outputs["dk"][..., self._of_queries], dk, precision)
        return verdict

    def _compare(self, name: str, found: Tensor, due: Tensor, precision: str | None) -> Verdict:
        case = self.case
        error = (found.float() / (_DO * case.softmax_scale) - due).norm(dim=-1)
        size = ((due.shape[-1] + _SPARE_CHANNELS) * self._weights2[name].clamp(min=0)).sqrt()
        rounding = parts.weight_error(case) * (16 if precision else 1)
        if case.dtype == "fp16":  # the terms may be subnormal
            rounding += case.kv_len * 2.0**-25 / (_DO * case.softmax_scale)
        limit = _ROUNDINGS * rounding * size / (1 - case.dropout) + 1e-7
        what = f"{SUBJECTS[name]} does not have the dropout mask and scales of the forward pass"
        return unless_within(what, ErrorMap.everywhere(case, name, error / limit))
