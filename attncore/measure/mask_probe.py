"""Inputs whose output spells out which keys each row saw, for every row at any size.

Random inputs hide one key among thousands. Here all scores are equal and very negative, and V is
zero but for a few marked keys in each channel, so an output counts the marks that its row saw. A
padded or out-of-range key scores 0 and takes all the weight.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from attncore.cases.case import Case
from attncore.cases.mask import Ints, key_spans
from attncore.measure.values import DTYPES, Values, shift_logits, zero_padding
from attncore.measure.verdict import Verdict, non_finite, wrong_at
from attncore.measure.where import Spots

_LOGIT = -128.0
_MARK = 64.0  # keeps 1/keys clear of fp16's subnormal numbers
_MARKS_PER_CHANNEL = 8
_TOLERANCE = 0.03  # of a count; one mark in eight is 12.5%
_CHUNK = 2**26


class MaskProbe:
    def __init__(self, case: Case, device: torch.device) -> None:
        self.case, self.device = case, device
        marks = {length: _marks(case, length) for length in set(case.kv_lengths)}
        self.marks = torch.from_numpy(np.stack([marks[n] for n in case.kv_lengths])).to(device)
        shape = (case.batch, 1, case.heads_kv, case.head_dim)  # tells requests and heads apart
        signs = torch.randint(2, shape, generator=torch.Generator().manual_seed(case.seed)) * 2 - 1
        self.signs = signs.to(device, torch.float32)
        self.counts, self.keys = self._count()

    def values(self) -> Values:
        case = self.case
        q, k, v = (
            torch.zeros(
                case.batch,
                slots,
                heads,
                case.head_dim,
                dtype=DTYPES[case.dtype],
                device=self.device,
            )
            for slots, heads in [(case.seq_len, case.heads_q), *[(case.kv_len, case.heads_kv)] * 2]
        )
        shift_logits(case, q, k, _LOGIT)
        request, number = (self.marks >= 0).nonzero(as_tuple=True)
        channel = number % case.head_dim
        marked = (_MARK * self.signs[request, 0, :, channel]).to(v.dtype)
        v[request, self.marks[request, number], :, channel] = marked
        return Values(q, zero_padding(k, case.kv_lengths), v, None)

    def judge(self, out: Tensor) -> Verdict:
        ratio = torch.cat(
            [((seen - due).abs_() / limit).amax(-1) for seen, due, limit in self._read(out)], dim=1
        ).flatten(2)
        if ratio.max() <= 1:
            return Verdict()
        what = "rows weigh the wrong keys" if out.isfinite().all() else "the output is NaN or Inf"
        return wrong_at(
            f"with every score at {_LOGIT:g}, {what}", Spots.everywhere("out", ratio), self.case
        )

    def judge_dropout(self, out: Tensor) -> Verdict:
        """Under dropout, an output counts the marks that were kept, over 1 - p."""
        if verdict := non_finite(self.case, "out", out):
            return verdict
        p = self.case.dropout
        totals = torch.zeros(4, dtype=torch.float64, device=self.device)
        for seen, due, limit in self._read(out):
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

    def _read(self, out: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Marks seen, marks due and the tolerance, as [batch, some rows, KV heads, group, dim]."""
        step = max(_CHUNK // out[:, 0].numel(), 1)
        subnormal = self.case.kv_len * 2.0**-24 if out.dtype == torch.float16 else 0
        for at in range(0, out.shape[1], step):
            rows = slice(at, at + step)
            keys = self.keys[:, rows, None, None, None]
            due = self.counts[:, rows, None, None].float()
            # A row that sees no key is magnified, since it must be zero.
            unit = self.signs[:, :, :, None] * torch.where(keys > 0, keys, 2**20) / _MARK
            seen = out[:, rows].unflatten(2, (self.case.heads_kv, -1)) * unit
            yield seen, due, due.clamp(min=1) * (_TOLERANCE + subnormal)

    def _count(self) -> tuple[Tensor, Tensor]:
        """The marks that each row sees in each channel, and how many keys it sees."""
        case = self.case
        step = max(_CHUNK // self.marks.numel(), 1)
        counts, keys = [], []
        for at in range(0, case.seq_len, step):
            rows = np.arange(at, min(at + step, case.seq_len))
            spans = key_spans(case, np.arange(case.batch)[:, None], rows)
            start, stop = (torch.from_numpy(edge).to(self.device) for edge in spans)
            marks = self.marks[:, None]
            seen = torch.zeros(
                *start.shape[:2], marks.shape[-1], dtype=torch.bool, device=self.device
            )
            for i in range(start.shape[-1]):
                seen |= (marks >= start[..., i, None]) & (marks < stop[..., i, None])
            counts.append(seen.unflatten(-1, (-1, case.head_dim)).sum(-2, dtype=torch.uint8))
            keys.append((stop - start).sum(-1))
        return torch.cat(counts, dim=1), torch.cat(keys, dim=1)


def _marks(case: Case, length: int) -> Ints:
    """The marked keys of a request, then -1. Mark i is in channel i mod head_dim."""
    room = _MARKS_PER_CHANNEL * case.head_dim
    keys = np.arange(min(length, room))
    if length > room:
        ends = [0, 2, length - 1, *(length // block * block for block in (16, 32, 64, 128, 256))]
        ends += [length - case.seq_len, length - (case.window or 0)]
        steps = [64, case.page_size]
        if case.workload == "video":
            ends.append(case.tiling.tokens)
            steps.insert(0, case.tiling.tile_tokens)
        generator = np.random.default_rng(case.seed)
        edges = [generator.permutation(np.arange(0, length, step))[: room // 8] for step in steps]
        sides = (np.concatenate([ends, *edges])[:, None] - [0, 1]).flatten()
        wanted = np.concatenate([sides, generator.choice(length, room, replace=False)])
        wanted = wanted[(wanted >= 0) & (wanted < length)]
        keys = np.sort(wanted[np.sort(np.unique(wanted, return_index=True)[1])][:room])
    return np.pad(keys, (0, room - len(keys)), constant_values=-1)
