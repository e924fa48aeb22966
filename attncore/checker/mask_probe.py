"""Inputs whose output spells out which keys each row saw, for every row at any size.

Random inputs hide one key among thousands. Here all scores are equal and very negative, and V is
zero but for a few marked keys in each channel, so an output counts the marks that its row saw. A
padded or out-of-range key scores far higher, and takes all the weight.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from attncore.cases.case import Case
from attncore.cases.masks.band import Ints
from attncore.cases.spans import key_spans
from attncore.checker.error_map import ErrorMap
from attncore.checker.inputs import (
    Inputs,
    Outputs,
    as_cached,
    empty_tensor,
    make_inputs,
    shift_logits,
)
from attncore.checker.tokens import first_tokens, places
from attncore.checker.verdict import Verdict, wrong_at

_LOGIT = -128.0
_MARK = 64.0  # keeps 1/keys clear of fp16's subnormal numbers
_MARKS_PER_CHANNEL = 8
_TOLERANCE = 0.03  # of a count; one mark in eight is 12.5%
_CHUNK = 2**26


class MaskProbe:
    def __init__(self, case: Case, device: torch.device) -> None:
        self.case, self.device, self._dim = case, device, case.dim_v
        sizes = list(zip(case.query_lengths, case.key_lengths, strict=True))
        marks = {size: _marks(case, *size) for size in set(sizes)}
        self._marks = torch.from_numpy(np.stack([marks[size] for size in sizes])).to(device)
        shape = (case.batch, case.heads_kv, self._dim)  # signs tell requests and heads apart
        signs = torch.randint(2, shape, generator=torch.Generator().manual_seed(case.seed)) * 2 - 1
        self._signs = signs.to(device, torch.float32)
        self._request = places(case.query_lengths, device)[0]
        self._mark = float(as_cached(torch.tensor(_MARK), case.tensors["v"]))
        by_mask = [self._count(head) for head in range(len(case.masks))]
        self._counts, self._keys = (torch.stack(part, dim=1) for part in zip(*by_mask, strict=True))

    def inputs(self) -> Inputs:
        case = self.case
        q, k, v = (empty_tensor(case, name, self.device).zero_() for name in "qkv")
        shift_logits(case, q, k, _LOGIT)
        if case.kv_dtype:
            # A kernel may round Q to FP8 for cached keys and not for new ones. Q is given so few
            # bits that this changes nothing, and the scores stay equal.
            fraction, exponent = torch.frexp(q.float())
            q.copy_(torch.ldexp((fraction * 16).round() / 16, exponent))
        v = k[..., : self._dim] if case.mla else v
        request, number = (self._marks >= 0).nonzero(as_tuple=True)
        starts = torch.from_numpy(first_tokens(case.key_lengths)).to(self.device)
        token, channel = starts[request] + self._marks[request, number], number % self._dim
        v[token, :, channel] = (_MARK * self._signs[request, :, channel]).to(v.dtype)
        sinks = (
            q.new_full((case.heads_q,), 2 * _LOGIT) if case.sinks else None
        )  # these weigh nothing
        return make_inputs(case, q, k, v, None, sinks)

    def judge(self, outputs: Outputs) -> Verdict:
        out = outputs["out"]
        ratios = [((seen - due).abs_() / limit).amax(-1) for seen, due, limit in self.read(out)]
        ratio = torch.cat(ratios).flatten(1)
        if ratio.max() <= 1:
            return Verdict()
        what = "rows weigh the wrong keys" if out.isfinite().all() else "the output is NaN or Inf"
        errors = ErrorMap.everywhere(self.case, "out", ratio)
        return wrong_at(f"with every score near {_LOGIT:g}, {what}", errors)

    def read(self, out: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """The marks seen, the marks due and the tolerance, as [some rows, KV heads, group, dim]."""
        step = max(_CHUNK // out[0].numel(), 1)
        subnormal = self.case.kv_len * 2.0**-24 if out.dtype == torch.float16 else 0
        for at in range(0, len(out), step):
            rows = slice(at, at + step)
            keys = self._by_head(self._keys[rows])[..., None]
            due = self._by_head(self._counts[rows]).float()
            signs = self._signs[self._request[rows], :, None]
            # A row that sees no key is magnified, since it must be zero.
            unit = signs * torch.where(keys > 0, keys, 2**20) / self._mark
            seen = out[rows].unflatten(1, (self.case.heads_kv, -1)) * unit
            yield seen, due, due.clamp(min=1) * (_TOLERANCE + subnormal)

    def _by_head(self, x: Tensor) -> Tensor:
        """From [rows, masks, ...] to what broadcasts to [rows, KV heads, group, ...]."""
        case = self.case
        if len(case.masks) == 1:
            return x[:, None]
        mask_of_head = torch.arange(case.heads_q, device=x.device) % len(case.masks)
        return torch.unflatten(x[:, mask_of_head], 1, (case.heads_kv, -1))

    def _count(self, head: int) -> tuple[Tensor, Tensor]:
        """The marks that each row of a head sees in each channel, and how many keys it sees."""
        requests, rows = (x.numpy() for x in places(self.case.query_lengths, torch.device("cpu")))
        step = max(_CHUNK // 8 // self._marks.shape[1], 1)
        counts, keys = [], []
        for at in range(0, len(rows), step):
            some = slice(at, at + step)
            spans = key_spans(self.case, requests[some], rows[some], head)
            start, stop = (torch.from_numpy(edge).to(self.device) for edge in spans)
            marks = self._marks[self._request[some]]
            seen = torch.zeros_like(marks, dtype=torch.bool)
            for i in range(start.shape[-1]):
                seen |= (marks >= start[:, i, None]) & (marks < stop[:, i, None])
            counts.append(seen.unflatten(-1, (-1, self._dim)).sum(-2, dtype=torch.uint8))
            keys.append((stop - start).sum(-1))
        return torch.cat(counts), torch.cat(keys)


def _marks(case: Case, queries: int, length: int) -> Ints:
    """The marked keys of a request, then -1. Mark i is in channel i modulo V's head size."""
    room = _MARKS_PER_CHANNEL * case.dim_v
    keys = np.arange(min(length, room))
    if length > room:
        ends = [0, 2, length - 1, *(length // block * block for block in (16, 32, 64, 128, 256))]
        ends += [length - queries, length, *case.mask.edges(length)]
        steps = [case.chunk] if case.chunk else []
        borders = [np.arange(0, length, step) for step in (*steps, 64, case.page_size)]
        if case.kind.tiled:
            ends.append(case.tiling.tokens)
            borders.insert(0, case.tiling.starts)
        generator = np.random.default_rng(case.seed)
        edges = [generator.permutation(border)[: room // 8] for border in borders]
        sides = (np.concatenate([ends, *edges])[:, None] - [0, 1]).flatten()
        wanted = np.concatenate([sides, generator.choice(length, room, replace=False)])
        wanted = wanted[(wanted >= 0) & (wanted < length)]
        keys = np.sort(wanted[np.sort(np.unique(wanted, return_index=True)[1])][:room])
    return np.pad(keys, (0, room - len(keys)), constant_values=-1)
