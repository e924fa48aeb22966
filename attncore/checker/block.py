"""Attention in float64, and two yardsticks for the error that an honest kernel may have.

One is the error of plain attention in the case's dtype: the same steps, each rounded. The other,
`noise`, is the root sum of squares of the largest error that each rounding can cause, carried
through to the result. Honest kernels come out at about 0.4 of it. The bounds are in
docs/correctness.md.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from attncore.backends.masks.functions import ScoreFunction
from attncore.cases.case import Case
from attncore.checker.precision import Precision

_U32 = 2.0**-24
TIMES_NOISE_OF_A_NUMBER = 2  # unlike a vector's, its error does not average out over channels
_FARTHEST = 2.5  # times its noise, that one score of very many is off
_FAST_TANH_ERROR = 2.0**-11  # of the GPU's own instruction, which 16-bit kernels use


def unit_error(case: Case, dtype: torch.dtype, device: torch.device) -> float:
    """The largest relative error of one rounding, with that of a long sum in fp32."""
    terms = max(case.kv_len, case.group * case.seq_len * case.backward)
    truncated = terms / 16 if device.type == "cuda" else 0  # tensor cores round sums towards zero
    return math.hypot(torch.finfo(dtype).eps / 2, _U32 * math.sqrt(terms), _U32 * truncated)


class Block:
    """Some groups' keys and values, [groups, keys, dim], against chunks of their queries."""

    def __init__(
        self, case: Case, k: Tensor, v: Tensor, precision: Precision | None, rounded_scores: bool
    ) -> None:
        self.case, self.dtype = case, k.dtype
        self.precision, self.rounded_scores = precision, rounded_scores
        self.k, self.v = k.double(), v.double()
        self.k_size2, self.v_size2 = _size2(self.k), _size2(self.v)  # [groups, keys, 1]
        # A part that all keys share shifts every score alike, so its rounding does no harm.
        self.k_spread2 = (self.k - self.k.mean(1, keepdim=True)).square_()
        self.u2 = unit_error(case, k.dtype, k.device) ** 2
        info = torch.finfo(k.dtype)
        self.step = max(info.smallest_normal * info.eps, 1e-30)  # between subnormal numbers
        self.tanh_error2 = (4 * _U32 if k.dtype == torch.float32 else _FAST_TANH_ERROR) ** 2
        self.sums: dict[str, Tensor] = {}

    def attend(
        self,
        q: Tensor,
        do: Tensor | None,
        seen: Tensor,
        sinks: Tensor | None,
        score_mod: ScoreFunction | None,
    ) -> dict[str, list[Tensor]]:
        """All are [groups, g × rows, ...]: q and do have channels, and seen has keys."""
        case, rounded, hidden = self.case, self._rounded, ~seen
        products = q @ self.k.mT
        raw = products * case.softmax_scale
        scores, gain = self._capped(raw, lambda x: x)
        if score_mod:
            scores, gain = self._modified(score_mod, scores, gain, hidden)
            hidden = hidden | scores.isneginf()
            scores = scores.masked_fill(hidden, 0)
        p = _softmax(scores, hidden, sinks)
        out = p @ self.v
        coarse: Callable[[Tensor], Tensor] = rounded if self.rounded_scores else lambda x: x.float()
        naive_scores, naive_gain = self._capped(
            coarse(coarse(products) * case.softmax_scale), coarse
        )
        if score_mod:
            naive_scores, naive_gain = self._modified(score_mod, naive_scores, naive_gain, hidden)
            naive_scores = coarse(naive_scores)
        naive_p = rounded(_softmax(naive_scores.double(), hidden, sinks))
        naive_out = rounded(naive_p @ self.v)
        weighted = p * (raw if gain is None else raw * gain)
        slope = weighted @ self.v - weighted.sum(-1, keepdim=True) * out

        # The squared relative error of each weight: its own rounding, and that of its score.
        in_sum = _U32**2 * case.head_dim  # a large first product makes every partial sum large
        one = (torch.finfo(self.dtype).eps / 2) ** 2
        relative2 = (q.square() @ self.k_spread2.mT).mul_((one + in_sum) * case.softmax_scale**2)
        of_score = one * self.rounded_scores + in_sum + (self.tanh_error2 if case.softcap else 0)
        gain_error2 = None
        if score_mod:  # it passes on the error of the score that it is given, and may enlarge it
            relative2.addcmul_(raw, raw, value=of_score)
            if do is not None:
                gain_error2 = self._gain_change(score_mod, raw, relative2.sqrt(), hidden).square_()
            relative2.mul_(_growth2(gain))
            # Where it does more than add a bias, it may use a GPU's fast functions.
            relative2.addcmul_(scores, scores * (gain != 1), value=self.tanh_error2)
        relative2.addcmul_(scores, scores, value=of_score).add_(self.u2)
        p_var = p.square().mul_(relative2)
        out_var = p_var @ self.v_size2
        if self.precision:
            p_var += self._declared_variance(self.precision, q, p, _growth2(gain))
            v_var = self.precision.v.variance(self.v).sum(-1, keepdim=True)
            out_var = p_var @ self.v_size2 + p.square() @ v_var
            if case.mla:
                out_var += self._latent_variance(self.precision, q, p, out)
        out_var += p_var.sum(-1, keepdim=True) * _size2(out)  # through the denominator
        if sinks is not None:
            out_var += self._shift_variance(q, p) * _sink_share(p).square() * _size2(out)
        found = {"out": [out, _size(naive_out - out), self._noise(out, out_var), slope]}
        lse = _log_sum_exp(scores, p)
        lse_noise = self._lse_noise(q, p, p_var, weighted.sum(-1, keepdim=True))
        found["lse"] = [lse, torch.zeros_like(lse_noise), lse_noise + 4 * _U32 * _size(lse)]
        if do is not None:
            do = do * seen.any(-1, keepdim=True)
            weights, gains = (p, naive_p, p_var), (gain, naive_gain, gain_error2)
            found["dq"], mean_var = self._backward(q, do, out, weights, gains)
            if sinks is not None:
                found["dsinks"] = self._sink_terms(q, (do * out).sum(-1, True), mean_var, p, p_var)
        return found

    def key_gradients(self) -> dict[str, list[Tensor]]:
        gradients = {}
        for name in ("dk", "dv"):
            value, naive = self.sums[name], self._rounded(self.sums[f"naive_{name}"])
            noise = self._noise(value, self.sums[f"{name}_var"])
            gradients[name] = [value, _size(naive - value), noise]
        return gradients

    def _lse_noise(self, q: Tensor, p: Tensor, p_var: Tensor, mean_score: Tensor) -> Tensor:
        """Besides each weight's error, a rounded scale or a rounded Q moves all scores together."""
        variance = p_var.sum(-1, keepdim=True) + self._shift_variance(q, p)
        variance += self.u2 * (1 + mean_score.square())
        return TIMES_NOISE_OF_A_NUMBER * variance[..., 0].sqrt()

    def _backward(
        self,
        q: Tensor,
        do: Tensor,
        out: Tensor,
        weights: tuple[Tensor, Tensor, Tensor],
        gains: tuple[Tensor | None, Tensor | None, Tensor | None],
    ) -> tuple[list[Tensor], Tensor]:
        """Returns dQ with its yardsticks, and the variance of each row's mean of dP.

        It also adds these queries' share to dK and dV.
        """
        (p, naive_p, p_var), (gain, naive_gain, gain_error2) = weights, gains
        scale, rounded = self.case.softmax_scale, self._rounded
        dp = do @ self.v.mT
        centred = dp - (do * out).sum(-1, keepdim=True)
        ds = (p * centred).mul_(scale)
        naive_dp = rounded(dp)
        naive_ds = naive_p * (naive_dp - (naive_p * naive_dp).sum(-1, keepdim=True))
        gain_var: Tensor | float = 0
        if gain is not None and naive_gain is not None:
            gain_var = ds.square() * (4 * self.tanh_error2) * (1 - gain).square()
            gain_var += 0 if gain_error2 is None else ds.square() * gain_error2
            ds, naive_ds = ds * gain, rounded(naive_ds) * naive_gain
        dq = ds @ self.k
        naive_ds = rounded(rounded(naive_ds) * scale)
        naive_dq = rounded(naive_ds @ self.k)

        # Kernels take each row's mean of dP from the rounded output; its error is shared.
        do_size2, p2, dp2 = _size2(do), p.square(), dp.square_()
        in_sum = _U32**2 * do_size2 * (p @ self.v_size2)
        mean_var = self.u2 * _size2(do * out) + (p_var * dp2).sum(-1, keepdim=True) + in_sum
        if self.case.sinks:  # a kernel may attend without the sinks, and scale its rows afterwards
            mean_var /= p.sum(-1, keepdim=True).square().clamp(min=1e-300)
        ds_var = (dp2.mul_(self.u2).add_(mean_var)).mul_(p2).addcmul_(p_var, centred.square_())
        ds_var = ds_var.mul_(scale**2 * _growth2(gain))
        ds_var = ds_var.add_(ds.square().clamp_(max=self.step**2)).add_(gain_var)
        reach = p * gain if gain is not None and self.case.score_mod else p
        dq_var = ds_var @ self.k_size2 + scale**2 * mean_var * _size2(reach @ self.k)
        # A kernel may add up a group's heads one by one, and round the running sum each time.
        of_heads = (torch.finfo(self.dtype).eps / 2) ** 2 * (self.case.group - 1) / 2
        dv_var = (p2 * of_heads).add_(p2.clamp_(max=self.step**2)).add_(p_var)
        parts = {
            "dk": ds.mT @ q,
            "naive_dk": naive_ds.mT @ q,
            "dk_var": ds_var.addcmul_(ds, ds, value=of_heads).mT @ _size2(q),
            "dv": p.mT @ do,
            "naive_dv": naive_p.mT @ do,
            "dv_var": dv_var.mT @ do_size2,
        }
        self.sums = {name: x + self.sums.get(name, 0) for name, x in parts.items()}
        return [dq, _size(naive_dq - dq), self._noise(dq, dq_var)], mean_var

    def _sink_terms(
        self, q: Tensor, mean_dp: Tensor, mean_var: Tensor, p: Tensor, p_var: Tensor
    ) -> list[Tensor]:
        """What each row adds to the gradient of its head's sink, and the variance of that."""
        share = _sink_share(p)
        relative2 = self.u2 + p_var.sum(-1, keepdim=True) + self._shift_variance(q, p)
        variance = share.square() * (mean_var + relative2 * mean_dp.square())
        return [-share * mean_dp, variance]

    def _declared_variance(
        self, precision: Precision, q: Tensor, p: Tensor, growth2: Tensor | float
    ) -> Tensor:
        """What an approximate kernel adds to the squared error of each weight."""
        of_score = precision.q.variance(q) @ self.k_spread2.mT
        of_score += q.square() @ precision.k.variance(self.k).mT
        relative2 = of_score.mul_(self.case.softmax_scale**2 * growth2).add_(
            precision.weights.relative2
        )
        p2 = p.square()
        underflow2 = p2.amax(-1, keepdim=True) * precision.weights.absolute2
        return relative2.mul_(p2).add_(p2.minimum(underflow2))

    def _latent_variance(self, precision: Precision, q: Tensor, p: Tensor, out: Tensor) -> Tensor:
        """Where V is a part of K, an error in Q moves the output along the same channel.

        Every key moves it the same way, so this error does not shrink as the keys grow in number.
        """
        spread2 = p @ self.v.square() - out.square()
        q_var = precision.q.variance(q[..., : self.case.dim_v])
        return (q_var * spread2.square()).sum(-1, keepdim=True) * self.case.softmax_scale**2

    def _shift_variance(self, q: Tensor, p: Tensor) -> Tensor:
        """Rounding Q moves all of a row's scores together, and so changes the sink's share."""
        q_var = q.square() * self.u2
        if self.precision:
            q_var += self.precision.q.variance(q)
        keys_share = p.sum(-1, keepdim=True)
        mean_key = (p @ self.k) / keys_share.clamp(min=1e-300)
        return (q_var * mean_key.square()).sum(-1, keepdim=True) * self.case.softmax_scale**2

    def _capped(
        self, scores: Tensor, rounded: Callable[[Tensor], Tensor]
    ) -> tuple[Tensor, Tensor | None]:
        """The scores after the softcap, and its derivative if there is one."""
        if not (cap := self.case.softcap):
            return scores, None
        tanh = rounded(rounded(scores / cap).tanh())
        return rounded(cap * tanh), 1 - tanh.square()

    def _modified(
        self, score_mod: ScoreFunction, scores: Tensor, gain: Tensor | None, hidden: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The scores after a user's function, and their derivative by the raw ones."""
        by_head = torch.unflatten(scores.double(), 1, (self.case.group, -1))
        modified, pull_back = torch.func.vjp(lambda x: score_mod(x).expand_as(x), by_head)[:2]
        (slope,) = pull_back(torch.ones_like(modified))
        modified, slope = (
            x.detach().flatten(1, 2).masked_fill(hidden, 0) for x in (modified, slope)
        )
        return modified, slope if gain is None else slope * gain

    def _gain_change(
        self, score_mod: ScoreFunction, raw: Tensor, error: Tensor, hidden: Tensor
    ) -> Tensor:
        """How far the derivative moves within a score's error. At a kink, it jumps."""
        low, high = (
            self._modified(score_mod, *self._capped(scores, lambda x: x), hidden)[1]
            for scores in (raw - _FARTHEST * error, raw + _FARTHEST * error)
        )
        return high - low

    def _rounded(self, x: Tensor) -> Tensor:
        return x.to(self.dtype).double()

    def _noise(self, value: Tensor, variance: Tensor) -> Tensor:
        """The noise of a result: the errors carried into it, and its own rounding."""
        total = variance + self.u2 * _size2(value) + value.shape[-1] * (self.step / 2) ** 2
        return total[..., 0].sqrt()


def _softmax(scores: Tensor, hidden: Tensor, sinks: Tensor | None) -> Tensor:
    """A sink joins the denominator, and a row that sees no key gets no weights."""
    scores = scores.masked_fill(hidden, -torch.inf)
    if sinks is None:
        return scores.softmax(-1).masked_fill_(hidden, 0)
    return torch.cat([scores, sinks], dim=-1).softmax(-1)[..., :-1]


def _log_sum_exp(scores: Tensor, p: Tensor) -> Tensor:
    """From the heaviest key's score and weight, so it counts the sink. With no key it is zero."""
    heaviest, key = p.max(-1, keepdim=True)
    return (scores.gather(-1, key) - heaviest.log()).masked_fill_(heaviest == 0, 0)


def _growth2(gain: Tensor | None) -> Tensor | float:
    """By how much a squared error grows on its way through a function of the scores."""
    return 1 if gain is None else gain.square().clamp_(min=1)


def _sink_share(p: Tensor) -> Tensor:
    return 1 - p.sum(-1, keepdim=True)


def _size(x: Tensor) -> Tensor:
    size: Tensor = torch.linalg.vector_norm(x, dim=-1)
    return size


def _size2(x: Tensor) -> Tensor:
    return _size(x).square_()[..., None]
