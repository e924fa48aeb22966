"""Attention in float64, and two yardsticks for the error that an honest kernel may have.

One is the error of plain attention in the case's dtype: the same steps, each rounded. The other,
`noise`, is the root sum of squares of the largest error that each rounding can cause, carried
through to the result. Honest kernels come out at about 0.4 of it; docs/method.md has the bounds.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from attncore.backends.masks import spans_to_mask
from attncore.cases.case import Case
from attncore.cases.spans import key_spans
from attncore.checker.inputs import Inputs
from attncore.checker.sample import Part, Sample
from attncore.checker.tokens import first_tokens

_CHUNK = {"cuda": 2**25, "cpu": 2**20}
_U32 = 2.0**-24
NAIVE_LIMIT = 0.02
_FAST_TANH_ERROR = 2.0**-11  # of the GPU's own instruction, which 16-bit kernels use


@dataclass(frozen=True)
class Expected:
    """Vectors of one result, and where each belongs. All but `value` and `slope` are [vectors]."""

    token: Tensor
    head: Tensor
    value: Tensor  # float64 [vectors, dim]
    naive_error: Tensor
    noise: Tensor
    slope: Tensor | None = None  # how the output moves with the logarithm of the softmax scale


def unit_error(case: Case, dtype: torch.dtype, device: torch.device) -> float:
    """The largest relative error of one rounding, with that of a long sum in fp32."""
    terms = max(case.kv_len, case.group * case.seq_len * case.backward)
    truncated = terms / 16 if device.type == "cuda" else 0  # tensor cores round sums towards zero
    return math.hypot(torch.finfo(dtype).eps / 2, _U32 * math.sqrt(terms), _U32 * truncated)


def reference(
    case: Case, inputs: Inputs, sample: Sample, naive_limit: float = NAIVE_LIMIT
) -> dict[str, Expected]:
    """Rounded scores count as honest while they put plain attention at most `naive_limit` off."""
    expected = _reference(case, inputs, sample, rounded_scores=True)
    out = expected["out"]
    if not out.naive_error.norm() <= naive_limit * out.value.norm():  # NaN too
        # An error that large would excuse real bugs.
        return _reference(case, inputs, sample, rounded_scores=False)
    return expected


def _reference(
    case: Case, inputs: Inputs, sample: Sample, rounded_scores: bool
) -> dict[str, Expected]:
    device = inputs.q.device
    # For each result, a list of chunks: which vectors are real, and then the fields of `Expected`.
    chunks: dict[str, list[list[Tensor]]] = defaultdict(list)
    query_starts, key_starts = first_tokens(case.query_lengths), first_tokens(case.key_lengths)
    for part, keys, row_slices in _chunks(case, sample, device):
        request, head = divmod(part.groups[:, None], case.heads_kv)
        start, stop, kv_head = (
            torch.from_numpy(x).to(device)
            for x in (key_starts[request], key_starts[request + 1], head)
        )
        key = start + torch.arange(keys, device=device)  # [groups, keys]
        key_at = (key.minimum(stop - 1), kv_head)  # a shorter request repeats its last key, unseen
        block = _Block(case, inputs.k[key_at], inputs.v[key_at], rounded_scores)
        q_head = kv_head[..., None] * case.group + torch.arange(case.group, device=device)[:, None]
        for some in row_slices:
            rows = part.rows[:, some]
            seen = spans_to_mask(*key_spans(case, request, rows), keys, device)
            token = torch.from_numpy(np.where(rows < 0, -1, query_starts[request] + rows))
            token, heads = (
                index.flatten(1)  # [groups, g × rows]
                for index in torch.broadcast_tensors(token.to(device)[:, None], q_head)
            )
            do = None if inputs.do is None else inputs.do[token, heads].double()
            for name, found in block.attend(inputs.q[token, heads].double(), do, seen).items():
                chunks[name].append([token >= 0, token, heads, *found])
        if case.backward and sample.has_key_gradients:
            for name, found in block.key_gradients().items():
                chunks[name].append([key < stop, key, kv_head.expand_as(key), *found])
    return {name: _joined(pieces) for name, pieces in chunks.items()}


def _chunks(
    case: Case, sample: Sample, device: torch.device
) -> Iterator[tuple[Part, int, list[slice]]]:
    """Some groups at a time, with their padded number of keys, and slices of their rows."""
    for part in sample.parts:
        keys = max(int(np.asarray(case.key_lengths)[part.groups // case.heads_kv].max()), 1)
        room, (groups, rows) = _CHUNK[device.type] // keys, part.rows.shape
        row_step = max(min(room // case.group, rows), 1)
        group_step = max(room // max(case.group * row_step, case.head_dim // 2), 1)
        row_slices = [slice(row, row + row_step) for row in range(0, rows, row_step)]
        for at in range(0, groups, group_step):
            some = slice(at, at + group_step)
            yield Part(part.groups[some], part.rows[some]), keys, row_slices


def _joined(chunks: list[list[Tensor]]) -> Expected:
    columns = zip(*chunks, strict=True)
    is_real, *fields = (torch.cat([x.flatten(0, 1) for x in column]) for column in columns)
    real = is_real.nonzero()[:, 0]
    return Expected(*(x[real] for x in fields))


class _Block:
    """Some groups' keys and values, [groups, keys, dim], against chunks of their queries."""

    def __init__(self, case: Case, k: Tensor, v: Tensor, rounded_scores: bool) -> None:
        self.case, self.dtype, self.rounded_scores = case, k.dtype, rounded_scores
        self.k, self.v = k.double(), v.double()
        self.k_size2, self.v_size2 = _size2(self.k), _size2(self.v)  # [groups, keys, 1]
        # A part that all keys share shifts every score alike, so its rounding does no harm.
        self.k_spread2 = (self.k - self.k.mean(1, keepdim=True)).square_()
        self.u2 = unit_error(case, k.dtype, k.device) ** 2
        info = torch.finfo(k.dtype)
        self.step = max(info.smallest_normal * info.eps, 1e-30)  # between subnormal numbers
        self.tanh_error2 = (4 * _U32 if k.dtype == torch.float32 else _FAST_TANH_ERROR) ** 2
        self.sums: dict[str, Tensor] = {}

    def attend(self, q: Tensor, do: Tensor | None, seen: Tensor) -> dict[str, list[Tensor]]:
        """q and do are [groups, g × rows, dim]; seen is [groups, rows, keys]."""
        case, rounded = self.case, self._rounded
        hidden = ~seen.repeat(1, case.group, 1)
        products = q @ self.k.mT
        raw = products * case.softmax_scale
        scores, gain = self._capped(raw, lambda x: x)
        p = _softmax(scores, hidden)
        out = p @ self.v
        coarse: Callable[[Tensor], Tensor] = rounded if self.rounded_scores else lambda x: x.float()
        naive_scores, naive_gain = self._capped(
            coarse(coarse(products) * case.softmax_scale), coarse
        )
        naive_p = rounded(_softmax(naive_scores.double(), hidden))
        naive_out = rounded(naive_p @ self.v)
        weighted = p * (raw if gain is None else raw * gain)
        slope = weighted @ self.v - weighted.sum(-1, keepdim=True) * out

        # The squared relative error of each weight: its own rounding, and that of its score.
        in_sum = _U32**2 * case.head_dim / 2
        one = (torch.finfo(self.dtype).eps / 2) ** 2
        relative2 = (q.square() @ self.k_spread2.mT).mul_((one + in_sum) * case.softmax_scale**2)
        of_score = one * self.rounded_scores + in_sum + (self.tanh_error2 if case.softcap else 0)
        relative2.addcmul_(scores, scores, value=of_score).add_(self.u2)
        p_var = p.square().mul_(relative2)
        found = {
            "out": [out, _size(naive_out - out), self._noise(out, p_var @ self.v_size2), slope]
        }
        if do is not None:
            do = do * seen.any(-1).repeat(1, case.group)[..., None]
            found["dq"] = self._backward(q, do, out, (p, naive_p, p_var), (gain, naive_gain))
        return found

    def key_gradients(self) -> dict[str, list[Tensor]]:
        gradients = {}
        for name in ("dk", "dv"):
            value, naive = self.sums[name], self._rounded(self.sums[f"naive_{name}"])
            noise = self._noise(value, self.sums[f"{name}_var"])
            gradients[name] = [value, _size(naive - value), noise]
        return gradients

    def _backward(
        self,
        q: Tensor,
        do: Tensor,
        out: Tensor,
        weights: tuple[Tensor, Tensor, Tensor],
        gains: tuple[Tensor | None, Tensor | None],
    ) -> list[Tensor]:
        """Returns dQ with its yardsticks, and adds these queries' share to dK and dV."""
        (p, naive_p, p_var), (gain, naive_gain) = weights, gains
        scale, rounded = self.case.softmax_scale, self._rounded
        dp = do @ self.v.mT
        centred = dp - (do * out).sum(-1, keepdim=True)
        ds = (p * centred).mul_(scale)
        naive_dp = rounded(dp)
        naive_ds = naive_p * (naive_dp - (naive_p * naive_dp).sum(-1, keepdim=True))
        gain_var: Tensor | float = 0
        if gain is not None and naive_gain is not None:
            gain_var = ds.square() * (4 * self.tanh_error2) * (1 - gain).square()
            ds, naive_ds = ds * gain, rounded(naive_ds) * naive_gain
        dq = ds @ self.k
        naive_ds = rounded(rounded(naive_ds) * scale)
        naive_dq = rounded(naive_ds @ self.k)

        # Kernels take each row's mean of dP from the rounded output; its error is shared.
        do_size2, p2, dp2 = _size2(do), p.square(), dp.square_()
        in_sum = _U32**2 * do_size2 * (p @ self.v_size2)
        mean_var = self.u2 * _size2(do * out) + (p_var * dp2).sum(-1, keepdim=True) + in_sum
        ds_var = (dp2.mul_(self.u2).add_(mean_var)).mul_(p2).addcmul_(p_var, centred.square_())
        ds_var = ds_var.mul_(scale**2).add_(ds.square().clamp_(max=self.step**2)).add_(gain_var)
        dq_var = ds_var @ self.k_size2 + scale**2 * mean_var * _size2(p @ self.k)
        parts = {
            "dk": ds.mT @ q,
            "naive_dk": naive_ds.mT @ q,
            "dk_var": ds_var.mT @ _size2(q),
            "dv": p.mT @ do,
            "naive_dv": naive_p.mT @ do,
            "dv_var": p2.clamp_(max=self.step**2).add_(p_var).mT @ do_size2,
        }
        self.sums = {name: x + self.sums.get(name, 0) for name, x in parts.items()}
        return [dq, _size(naive_dq - dq), self._noise(dq, dq_var)]

    def _capped(
        self, scores: Tensor, rounded: Callable[[Tensor], Tensor]
    ) -> tuple[Tensor, Tensor | None]:
        """The scores after the softcap, and its derivative if there is one."""
        if not (cap := self.case.softcap):
            return scores, None
        tanh = rounded(rounded(scores / cap).tanh())
        return rounded(cap * tanh), 1 - tanh.square()

    def _rounded(self, x: Tensor) -> Tensor:
        return x.to(self.dtype).double()

    def _noise(self, value: Tensor, variance: Tensor) -> Tensor:
        """The noise of a result: the errors carried into it, and its own rounding."""
        total = variance + self.u2 * _size2(value) + self.case.head_dim * (self.step / 2) ** 2
        return total[..., 0].sqrt()


def _softmax(scores: Tensor, hidden: Tensor) -> Tensor:
    """A row that sees no key gets no weights."""
    return scores.masked_fill(hidden, -torch.inf).softmax(-1).masked_fill_(hidden, 0)


def _size(x: Tensor) -> Tensor:
    size: Tensor = torch.linalg.vector_norm(x, dim=-1)
    return size


def _size2(x: Tensor) -> Tensor:
    return _size(x).square_()[..., None]
