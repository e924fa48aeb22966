"""One dropped, doubled or misread key in dQ, or query in dK and dV, on every row.

Q and K use different channels, so all scores are zero. V is its key's class, +1 or −1. K has the
values that cancel, so one key is as large as all of dQ. Each query has one channel of dO and one of
Q, and its dO is sized so that it adds about ±1 there to each key that it sees.
"""

import torch
from torch import Tensor

from attncore.checker.error_map import SUBJECTS, ErrorMap
from attncore.checker.inputs import Outputs, empty_tensor
from attncore.checker.probes import parts
from attncore.checker.probes.keys import CancellingValues, keys_off
from attncore.checker.verdict import Verdict, first_non_finite, unless_within
from attncore.checker.visibility import Visibility

MIN_HEAD_SIZE = 2
_LARGEST_DO = 256
_TOLERANCE = 0.1  # of one query
_TIMES_NOISE = 5  # the rounding errors of n queries add up to less than this × √n roundings


class GradientProbe:
    def __init__(self, visibility: Visibility) -> None:
        case, device = self.case, self.device = visibility.case, visibility.device
        self._visibility, self._half = visibility, case.head_dim // 2
        self._values = CancellingValues(visibility, self._half)
        most_keys = max(*case.key_lengths, 1)
        self._unit = min(_LARGEST_DO / most_keys, 1)  # what one query adds to dV

        q, k, v = parts.zeros(case, device)
        do = empty_tensor(case, "out", device).zero_()
        generator = torch.Generator(device).manual_seed(case.seed + 1)
        sizes = (self._unit * visibility.keys).expand(q.shape[:2]).to(q.dtype)
        sizes = sizes * parts.random_signs(sizes, generator)
        self._put_in_one_channel(do, sizes)
        self._put_in_one_channel(q[..., self._half :], parts.random_signs(sizes, generator))
        k[..., : self._half] = self._values.values[:, None]
        v.copy_(self._values.signs[:, None, None])
        self.inputs = parts.probe_inputs(case, q, k, v, do)

        weight = 1 / (visibility.keys.clamp(min=1) * self._unit)
        positive, negative = self._values.counts()
        self._mean_v = (positive - negative) / visibility.keys.clamp(min=1)
        self._share = sizes * weight  # about ±1, or 0 in a row that sees no key
        q = q[..., self._half :]
        dk = self._values.signs[:, None, None] * visibility.over_queries(q, self._share)
        dk -= visibility.over_queries(q, self._share * self._mean_v)
        dv = visibility.over_queries(do, weight)
        self._due = {"dk": (dk, self._limit(dk, q)), "dv": (dv, self._limit(dv, do))}

    def judge(self, outputs: Outputs, precision: str | None) -> Verdict:
        verdict = first_non_finite(self.case, outputs) or self._judge_dq(outputs["dq"], precision)
        found = {
            "dk": outputs["dk"][..., self._half :].float() / self.case.softmax_scale,
            "dv": outputs["dv"].float(),
        }
        for name, (due, limit) in self._due.items():
            if not verdict.problem:
                ratio = ((found[name] / self._unit - due).abs_() / limit).amax(-1)
                ratio /= 16 if precision else 1  # FP8 has four bits fewer than bf16
                what = f"{SUBJECTS[name]} drops, repeats or misreads a query"
                verdict = unless_within(what, ErrorMap.everywhere(self.case, name, ratio))
        return verdict.prefaced("with equal scores,")

    def _judge_dq(self, dq: Tensor, precision: str | None) -> Verdict:
        ratios = []
        for rows in parts.row_chunks(dq):
            positive, negative = self._values.sums(rows)
            mean_v = self._mean_v[rows, :, None]
            due = self._share[rows, :, None] * ((1 - mean_v) * positive - (1 + mean_v) * negative)
            found = dq[rows, :, : self._half].float() / (self._unit * self.case.softmax_scale)
            ratios.append(keys_off(found - due, positive.abs() + negative.abs(), precision))
        errors = ErrorMap.everywhere(self.case, "dq", torch.cat(ratios))
        return unless_within("dQ drops, repeats or misreads a key", errors)

    def _put_in_one_channel(self, target: Tensor, values: Tensor) -> None:
        """The rows of a KV head take the channels in turn."""
        rows, heads = (torch.arange(n, device=self.device) for n in values.shape)
        channel = (rows[:, None] * self.case.group + heads) % target.shape[-1]
        target.scatter_(-1, channel[..., None], values[..., None])

    def _limit(self, due: Tensor, terms: Tensor) -> Tensor:
        queries = self._visibility.over_queries(terms != 0, torch.ones(1, device=self.device))
        rounding = parts.weight_error(self.case)
        if self.case.dtype == "fp16":  # the terms may be subnormal
            rounding += 2.0**-25 / (self._unit * min(self.case.softmax_scale, 1))
        return _TOLERANCE + rounding * (_TIMES_NOISE * queries.sqrt_() + 2 * due.abs())
