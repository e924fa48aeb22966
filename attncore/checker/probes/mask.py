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
from attncore.cases.masks.mask import Ints
from attncore.checker.error_map import ErrorMap
from attncore.checker.inputs import Inputs, Outputs
from attncore.checker.probes import parts
from attncore.checker.verdict import Verdict, unless_within
from attncore.checker.visibility import Visibility

_LOGIT = -128.0
_MARKS_PER_CHANNEL = 8
_TOLERANCE = 0.03  # of a count; one mark in eight is 12.5%
_CHUNK = 2**23


class MaskProbe:
    def __init__(self, visibility: Visibility) -> None:
        case, device = self.case, self.device = visibility.case, visibility.device
        self._visibility, self._dim = visibility, case.dim_v
        sizes = list(zip(case.query_lengths, case.key_lengths, strict=True))
        by_size = {size: _marks(case, *size) for size in set(sizes)}
        marks = torch.from_numpy(np.stack([by_size[size] for size in sizes])).to(device)
        self._marks = torch.where(marks < 0, -1, marks + visibility.first_keys[:-1, None])
        shape = (case.batch, case.heads_kv, self._dim)  # signs tell requests and heads apart
        signs = torch.randint(2, shape, generator=torch.Generator().manual_seed(case.seed)) * 2 - 1
        self._signs = signs.to(device, torch.float32)
        self._mark = float(parts.as_stored(case, "v", torch.tensor(parts.MARK)))
        self._counts = self._count()

    def inputs(self, score: float = _LOGIT) -> Inputs:
        case, channel = self.case, parts.score_channels(self.case)[0]
        q, k, v = parts.zeros(case, self.device)
        q[..., channel], k[..., channel] = parts.query_value(case, score), parts.KEY_LEVEL
        request, number = (self._marks >= 0).nonzero(as_tuple=True)
        token, marked = self._marks[request, number], number % self._dim
        v[token, :, marked] = (parts.MARK * self._signs[request, :, marked]).to(v.dtype)
        return parts.probe_inputs(case, q, k, v, lowest_score=1.5 * score)

    def judge(self, outputs: Outputs) -> Verdict:
        out = outputs["out"]
        ratios = [((seen - due).abs_() / limit).amax(-1) for seen, due, limit in self.read(out)]
        what = (
            "rows see the wrong keys, or weigh them unequally"
            if out.isfinite().all()
            else "the output is NaN or Inf"
        )
        verdict = unless_within(what, ErrorMap.everywhere(self.case, "out", torch.cat(ratios)))
        return verdict.prefaced(f"with every score near {_LOGIT:g},")

    def read(self, out: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """The marks seen, the marks due and the tolerance, as [some rows, query heads, dim]."""
        subnormal = self.case.kv_len * 2.0**-24 if out.dtype == torch.float16 else 0
        for rows in parts.row_chunks(out):
            seen, due = self.marks(out, rows)
            yield seen, due, due.clamp(min=1) * (_TOLERANCE + subnormal)

    def marks(self, out: Tensor, rows: slice | Tensor) -> tuple[Tensor, Tensor]:
        """Those that these rows saw, and those that were due."""
        keys, due = self._visibility.keys[rows, :, None], self._counts[rows].float()
        signs = self._signs[self._visibility.request[rows], :, None]
        signed = (out[rows].unflatten(1, (self.case.heads_kv, -1)) * signs).flatten(1, 2)
        # A row that sees no key is magnified, since it must be zero.
        return signed.mul_(torch.where(keys > 0, keys, 2**20) / self._mark), due

    def _count(self) -> Tensor:
        """The marks that each row sees in each channel."""
        visibility, step = self._visibility, max(_CHUNK // self._marks.shape[1], 1)
        counts = []
        for at in range(0, len(visibility.request), step):
            rows = slice(at, at + step)
            seen = visibility.sees(self._marks[visibility.request[rows], None], rows)
            counts.append(seen.unflatten(-1, (-1, self._dim)).sum(-2, dtype=torch.uint8))
        return torch.cat(counts)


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
