"""The sums under a mask of ranges, from running totals. They cost little at any length."""

import numpy as np
import torch
from torch import Tensor

from attncore.cases.case import Case
from attncore.cases.masks.mask import Ints
from attncore.cases.spans import key_spans
from attncore.checker.tokens import first_tokens, places
from attncore.checker.visibility.base import EVERY_ROW, Visibility

_CHUNK = 2**25


class RangeVisibility(Visibility):
    def __init__(self, case: Case, device: torch.device) -> None:
        super().__init__(case, device)
        request, row = (x.numpy() for x in places(case.query_lengths, torch.device("cpu")))
        first_keys = first_tokens(case.key_lengths)
        # For each mask, a list of ranges of keys: their starts and their stops, each [queries].
        self._ranges: list[list[tuple[Tensor, Tensor]]] = []
        for mask in range(len(case.masks)):
            starts, stops = (
                torch.from_numpy(edge.T + first_keys[request]).to(device)
                for edge in key_spans(case, request, row, mask)
            )
            self._ranges.append(list(zip(starts, stops, strict=True)))

    def stretch(self) -> tuple[Ints, Ints]:
        """It begins with the oldest key, or with the one just behind a window."""
        first_seen = key_spans(self.case, np.arange(self.case.batch), 0)[0].min(-1)
        return np.maximum(first_seen - 1, 0), np.asarray(self.case.key_lengths)

    def between(self, running_total: Tensor, rows: slice = EVERY_ROW) -> Tensor:
        sums = []
        for ranges in self._ranges:
            total = torch.zeros((), dtype=torch.float32, device=self.device)
            for start, stop in ranges:
                total = total + (running_total[stop[rows]] - running_total[start[rows]]).float()
            sums.append(total)
        return self._by_head(torch.stack(sums, dim=1))

    def sees(self, key: Tensor, rows: slice = EVERY_ROW) -> Tensor:
        by_mask = []
        for ranges in self._ranges:
            seen = torch.zeros_like(key, dtype=torch.bool)
            for start, stop in ranges:
                seen |= (key >= start[rows, None, None]) & (key < stop[rows, None, None])
            by_mask.append(seen)
        seen, mask_of_head = by_mask[0], self._mask_of_head()[:, None]
        for mask, other in enumerate(by_mask[1:], start=1):
            seen = torch.where(mask_of_head == mask, other, seen)
        return seen

    def over_queries(self, values: Tensor, weights: Tensor) -> Tensor:
        group, weights = self.case.group, weights.expand(values.shape[:2])
        step = group * max(
            _CHUNK // (max(len(values), self.total_keys) * values[0, :group].numel()), 1
        )
        parts = [slice(head, head + step) for head in range(0, self.case.heads_q, step)]
        sums = [
            self._spread(values[:, some].double() * weights[:, some, None], some) for some in parts
        ]
        return torch.cat(sums, dim=1)

    def _spread(self, terms: Tensor, heads: slice) -> Tensor:
        """Each term is added where its range of keys starts, and taken away where that stops."""
        changes = terms.new_zeros(
            terms.shape[1] // self.case.group, terms.shape[2], self.total_keys + 1
        )
        for mask, ranges in enumerate(self._ranges):
            own = terms * (self._mask_of_head()[heads, None] == mask)
            own = torch.unflatten(own, 1, (-1, self.case.group)).sum(2).permute(1, 2, 0)
            for start, stop in ranges:
                changes.index_add_(2, start, own).index_add_(2, stop, own, alpha=-1)
        return changes.cumsum(2)[..., :-1].permute(2, 0, 1).float()

    def _by_head(self, by_mask: Tensor) -> Tensor:
        return by_mask if len(self._ranges) == 1 else by_mask[:, self._mask_of_head()]

    def _mask_of_head(self) -> Tensor:
        return torch.arange(self.case.heads_q, device=self.device) % len(self._ranges)
