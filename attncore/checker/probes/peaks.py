"""Scores with a few peaks far above the rest, which make a running maximum jump.

Each peak has a channel of V to itself and all other keys share one, so an output lists its row's
weights. A maximum that is never raised overflows, and a missing rescale, or splits that are merged
without their weights, leave weight on the wrong keys.
"""

import math

import numpy as np
import torch
from torch import Tensor

from attncore.checker.error_map import ErrorMap
from attncore.checker.inputs import DTYPES, Inputs, Outputs
from attncore.checker.probes import parts
from attncore.checker.verdict import Verdict, first_non_finite, unless_within
from attncore.checker.visibility import Visibility

_HIGHEST_SCORE = 128.0  # exp overflows in fp32 from 89
# The heights of the peaks, in eighths of the highest and from the oldest key to the newest. Rows
# take these patterns in turn. Kernels go through their keys in either direction.
_PATTERNS = (
    (0, 0, 0, 0, 0, 0, 0, 8),
    (8, 7, 6, 5, 4, 3, 2, 1),
    (1, 2, 3, 4, 5, 6, 7, 8),
    (0, 0, 0, 8, 0, 0, 0, 0),
    (8, 0, 0, 0, 0, 0, 0, 0),
    (8, 8, 0, 0, 0, 0, 0, 0),
)
# This pattern is lowered until the other keys together still hold a good part of the weight, as
# they do beside a model's first token. A kernel that skips low scores loses that part.
_OVER_A_TAIL = len(_PATTERNS) - 1
_PEAKS = len(_PATTERNS[0])
_TOLERANCE, _APPROXIMATE_TOLERANCE = 0.1, 0.25  # of a row's whole weight
_DO = 2.0**-6  # its sum over all rows must fit in fp16


def peak_probes(visibility: Visibility) -> list["PeakProbe"]:
    """One probe, or several where a request has too few rows to take all the patterns."""
    case = visibility.case
    firsts = range(0, len(_PATTERNS), case.heads_q * case.seq_len)
    return [PeakProbe(visibility, first) for first in firsts]


class PeakProbe:
    def __init__(self, visibility: Visibility, first_pattern: int) -> None:
        case, device = self.case, self.device = visibility.case, visibility.device
        self._visibility = visibility
        self._channels = parts.score_channels(case)[: len(_PATTERNS)]
        self._keys = self._place_peaks()
        heights = torch.tensor(_PATTERNS[: len(self._channels)], device=device) / _PEAKS
        self._highest = _HIGHEST_SCORE
        if case.softcap:  # the peaks are evenly spaced after the cap
            reach = min(math.tanh(_HIGHEST_SCORE / case.softcap), 0.9)
            heights = (heights * reach).atanh() / math.atanh(reach)
            self._highest = case.softcap * math.atanh(reach)
        self._k = parts.as_stored(case, "k", heights * parts.KEY_LEVEL)  # [patterns, peaks]
        self._mark = float(parts.as_stored(case, "v", torch.ones(1)))

        rows = torch.arange(len(visibility.request), device=device)
        last_rows = torch.tensor(case.query_lengths, device=device).cumsum(0) - 1
        later_rows = (last_rows[visibility.request] - rows)[:, None]
        turn = later_rows * (case.heads_q + 1) + torch.arange(case.heads_q, device=device)
        self._pattern = (first_pattern + turn + later_rows // len(_PATTERNS)) % len(self._channels)
        over_a_tail = (visibility.keys.clamp(min=1).log() + 0.3) / self._highest
        share = torch.where(self._pattern == _OVER_A_TAIL, over_a_tail.clamp(max=1), 1)
        self._q = (share * parts.query_value(case, self._highest)).to(DTYPES[case.dtype])
        self._weights = self._right_weights()

    def inputs(self) -> Inputs:
        case = self.case
        q, k, v = parts.zeros(case, self.device)
        channels = torch.tensor(self._channels, device=self.device)
        q.scatter_(-1, channels[self._pattern][..., None], self._q[..., None])
        if self._channels[-1] + 1 < case.head_dim:
            k[..., -1] = 1  # a kernel that quantises K may divide by a block's largest value
        request, head, peak = (self._keys >= 0).nonzero(as_tuple=True)
        key = self._keys[request, head, peak]
        k[key[:, None], head[:, None], channels] = self._k.T[peak].to(k.dtype)
        v[..., _PEAKS % case.dim_v] = 1
        v[key, head, _PEAKS % case.dim_v] = 0
        v[key, head, peak % case.dim_v] = 1
        do = q.new_full((*q.shape[:2], case.dim_v), _DO) if case.backward else None
        return parts.probe_inputs(case, q, k, v, do)

    def judge(self, outputs: Outputs, precision: str | None) -> Verdict:
        preface = f"with a few scores up to {self._highest:.3g} above the rest,"
        if verdict := first_non_finite(self.case, outputs):
            return verdict.prefaced(preface)
        tolerance = _APPROXIMATE_TOLERANCE if precision else _TOLERANCE
        tolerance += parts.weight_error(self.case)
        listed = outputs["out"][..., : _PEAKS + 1].float() / self._mark
        channel = torch.arange(_PEAKS + 1, device=self.device) % self.case.dim_v
        ratio = listed.index_add_(-1, channel, self._weights, alpha=-1).abs().amax(-1) / tolerance
        if precision:  # FP8 weights lose such a tail
            ratio.masked_fill_(self._pattern == _OVER_A_TAIL, 0)
        what = "weights are wrong, as from a stale maximum, a missing rescale or skipped keys"
        sees_no_peak = self._weights[..., -1] > 0.99
        if precision == "fp8" and sees_no_peak[ratio > 1].all():
            what = "rows that see none of them are off, as from an accumulator that is too short"
        verdict = unless_within(what, ErrorMap.everywhere(self.case, "out", ratio))
        if "dv" in outputs and not verdict.problem:
            verdict = self._judge_dv(outputs["dv"], tolerance)
        return verdict.prefaced(preface)

    def _judge_dv(self, dv: Tensor, tolerance: float) -> Verdict:
        """Since dO is constant, a peak's dV is its weight, summed over the rows."""
        case = self.case
        by_group = torch.unflatten(self._weights[..., :_PEAKS], 1, (case.heads_kv, -1)).sum(2)
        due = by_group.new_zeros(self._keys.shape).index_add_(0, self._visibility.request, by_group)
        request, head, peak = (self._keys >= 0).nonzero(as_tuple=True)
        key, due = self._keys[request, head, peak], due[request, head, peak]
        # A kernel may round the scaled Q or K in one pass and not in the other.
        mismatch = math.expm1(self._highest * torch.finfo(dv.dtype).eps / 2)
        error = (dv[key, head].float() / _DO - due[:, None]).abs().amax(-1)
        ratio = error / (tolerance + due * (tolerance + mismatch))
        what = "dV has other weights than the forward pass"
        return unless_within(what, ErrorMap(case, "dv", key, head, ratio))

    def _place_peaks(self) -> Tensor:
        """The peaks' keys [requests, KV heads, peaks], with -1 where a request is too short.

        They reach from the first key that matters to the last.
        """
        case, visibility = self.case, self._visibility
        first, end = (edge[:, None, None] for edge in visibility.stretch())
        last = end - 1
        jitter = np.random.default_rng(case.seed).random((case.batch, case.heads_kv, _PEAKS))
        share = ((np.arange(_PEAKS) - jitter) / (_PEAKS - 2)).clip(0, 1)
        place = first + np.floor(share * (last - first)).astype(np.int64)
        is_distinct = np.diff(place, append=np.iinfo(np.int32).max) > 0
        key = torch.from_numpy(place).to(self.device) + visibility.first_keys[:-1, None, None]
        if visibility.reading_order is not None:
            key = visibility.reading_order[key.clamp(0, visibility.total_keys - 1)]
        return key.where(torch.from_numpy(is_distinct & (last >= 0)).to(self.device), -1)

    def _right_weights(self) -> Tensor:
        """[rows, query heads, peaks + 1]: the weight of each peak, and then of all other keys."""
        visibility = self._visibility
        keys = self._keys.repeat_interleave(self.case.group, dim=1)[visibility.request]
        seen = visibility.sees(keys)
        scores = parts.final_scores(self.case, self._q[..., None] * self._k[self._pattern])
        others = (visibility.keys - seen.sum(-1)).log()[..., None]
        scores = torch.cat([scores.masked_fill_(~seen, -torch.inf), others], dim=-1)
        return scores.softmax(-1).nan_to_num_(0)
