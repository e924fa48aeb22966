"""Values that cancel, so that one dropped, doubled or misread key shows, wherever it is.

In each channel, V[j] is r[j + 1] − r[j] for random bits r, so any run of keys sums to −1, 0 or 1
and one key is as large as the whole sum. The keys are of two classes, each of which cancels by
itself. With equal scores all keys count. With scores that favour one class, a key that is read from
another key's slot counts when it should not, or the other way round.
"""

from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from attncore.checker.error_map import ErrorMap
from attncore.checker.inputs import FP8, Inputs, Outputs
from attncore.checker.lse import judge_counts
from attncore.checker.probes import parts
from attncore.checker.verdict import Verdict, first_non_finite, unless_within
from attncore.checker.visibility import Visibility

# The chance that a key's class is not its neighbour's. Keys further apart differ half of the time.
_CLASS_CHANGES = 15 / 16
_FAVOUR = 12.0  # the score of one class, and minus that of the other
# Of one key, as the root mean square over the channels. A faulty key gives about 0.7.
_TOLERANCE = 0.3
_ROUNDING, _APPROXIMATE_ROUNDING = 0.03, 0.1  # of each class's sum


class CancellingValues:
    """A value of −1, 0 or 1 for each key and channel, and a class for each key."""

    def __init__(self, visibility: Visibility, channels: int) -> None:
        self._visibility, keys, device = visibility, visibility.total_keys, visibility.device
        generator = torch.Generator(device).manual_seed(visibility.case.seed)
        bits = torch.empty(keys + 2, channels, dtype=torch.int8, device=device)
        bits.bernoulli_(generator=generator)
        changes = torch.rand(keys, device=device, generator=generator) < _CLASS_CHANGES
        self.signs = 1 - changes.cumsum(0) % 2 * 2  # the classes
        positive = torch.nn.functional.pad((self.signs > 0).cumsum(0), (1, 0))
        negative = torch.arange(keys + 1, device=device) - positive
        self._keys_before = [positive, negative]
        # One class takes its bits from the front, and the other from the back.
        bit_at = (positive, keys + 1 - negative)
        for index in bit_at:  # with a mean of zero, a kernel that centres V changes nothing
            bits[index[visibility.first_keys]] = 0
        self._sums_before = [bits[index] for index in bit_at]
        if (order := visibility.reading_order) is not None:  # they cancel along a list of keys
            place = order.argsort()
            self.signs = self.signs[place]
            self._keys_before = [_reordered(totals, place) for totals in self._keys_before]
            self._sums_before = [_reordered(totals, place) for totals in self._sums_before]
        self.values = (self._sums_before[0] + self._sums_before[1]).diff(dim=0)

    def counts(self) -> list[Tensor]:
        """For the positive class and then the negative, how many keys each row sees."""
        return [self._visibility.between(before) for before in self._keys_before]

    def sums(self, rows: slice) -> list[Tensor]:
        """For the two classes, the sum of the values that each row sees."""
        return [self._visibility.between(before, rows) for before in self._sums_before]


def _reordered(running_total: Tensor, place: Tensor) -> Tensor:
    """The running total of the same terms in another order. It may overflow; its steps do not."""
    terms = running_total.diff(dim=0)[place]
    return torch.cat([running_total[:1] * 0, terms.cumsum(0, dtype=terms.dtype)])


def keys_off(error: Tensor, size: Tensor, precision: str | None) -> Tensor:
    """Each row's error, in keys, as a multiple of what is allowed where the sums have this size."""
    limit = _TOLERANCE + size * (_APPROXIMATE_ROUNDING if precision else _ROUNDING)
    return (error / limit).square_().mean(-1).sqrt_()


class KeyProbe:
    """Each method takes `favouring`, which is false for equal scores."""

    def __init__(self, visibility: Visibility) -> None:
        case, device = self.case, self.device = visibility.case, visibility.device
        self._visibility, self._values = visibility, CancellingValues(visibility, case.dim_v)
        self._counts = self._values.counts()
        self._k, self._mark = parts.KEY_LEVEL, parts.MARK
        if case.kv_dtype:  # no other inputs reach the top of the cache's range
            self._k, self._mark = (torch.finfo(FP8).max * case.tensors[name].scale for name in "kv")
        self._channel, *self._spare_channels = parts.score_channels(case)
        rows, heads = (
            torch.arange(n, device=device) for n in (len(visibility.request), case.heads_q)
        )
        self._q = parts.query_value(case, _FAVOUR) * (1 - (rows[:, None] + heads) % 2 * 2)

    def inputs(self, favouring: bool) -> Inputs:
        if not favouring:
            return self._equal_scores
        q = self._equal_scores.q.clone()
        q[..., self._channel] = self._q
        return replace(self._equal_scores, q=q)

    @cached_property
    def _equal_scores(self) -> Inputs:
        q, k, v = parts.zeros(self.case, self.device)
        q[..., self._spare_channels[:1]] = 1  # a kernel that quantises Q may divide by its largest
        k[..., self._channel] = self._values.signs[:, None] * self._k
        v.copy_(self._values.values[:, None] * self._mark)
        return parts.probe_inputs(self.case, q, k, v, lowest_score=-3 * _FAVOUR)

    def judge(self, favouring: bool, outputs: Outputs, precision: str | None) -> Verdict:
        out = outputs["out"]
        verdict = first_non_finite(self.case, outputs)
        if not verdict:
            weights = self._class_weights(favouring)
            ratios = [self._ratio(out, rows, weights, precision) for rows in parts.row_chunks(out)]
            what = (
                "rows read a key from another slot"
                if favouring
                else "rows drop, repeat or misread a key"
            )
            verdict = unless_within(what, ErrorMap.everywhere(self.case, "out", torch.cat(ratios)))
        if "lse" in outputs and not (favouring or verdict.problem):
            return judge_counts(self._visibility, outputs["lse"]).prefaced("with equal scores,")
        return verdict.prefaced("with values that cancel,")

    def _class_weights(self, favouring: bool) -> list[Tensor]:
        """Each row's weight for one key of each class, where the heavier that it sees has 1."""
        if not favouring:
            return [torch.ones_like(count) for count in self._counts]
        score = parts.final_scores(self.case, self._q * self._k)
        positive, negative = (
            (sign * score).where(count > 0, -1e4)
            for sign, count in zip((1, -1), self._counts, strict=True)
        )
        return [(own - positive.maximum(negative)).exp() for own in (positive, negative)]

    def _ratio(
        self, out: Tensor, rows: slice, weights: list[Tensor], precision: str | None
    ) -> Tensor:
        total = weights[0][rows] * self._counts[0][rows] + weights[1][rows] * self._counts[1][rows]
        positive, negative = (
            weight[rows, :, None] * sums
            for weight, sums in zip(weights, self._values.sums(rows), strict=True)
        )
        error = (out[rows] * (total[..., None] / self._mark)).sub_(positive).sub_(negative)
        return keys_off(error, positive.abs() + negative.abs(), precision)
