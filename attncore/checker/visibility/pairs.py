"""The sums under any mask, from a boolean for each pair."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from attncore.backends.masks.queries import Chunk, chunks
from attncore.backends.masks.seen import depends_on_head, key_lists, seen_keys
from attncore.cases.case import Case
from attncore.cases.masks.mask import Ints
from attncore.cases.masks.top_k import TopK
from attncore.checker.tokens import places
from attncore.checker.visibility.base import EVERY_ROW, Visibility


class PairVisibility(Visibility):
    def __init__(self, case: Case, device: torch.device) -> None:
        super().__init__(case, device)
        self._heads = case.heads_q if depends_on_head(case, device) else 1

    @cached_property
    def reading_order(self) -> Tensor | None:
        """Under top-k, a request begins with the keys of its last query, as its list has them."""
        case, device = self.case, self.device
        if not case.top_k:
            return None
        last_queries = torch.from_numpy(np.cumsum(case.query_lengths) - 1).to(device)
        lists = key_lists(case.without_mask_mod, device)[last_queries].long()
        unused = -(-case.kv_len // case.top_k_block)
        slot_of_block = lists.new_full((case.batch, unused + 1), case.top_k)
        slots = torch.arange(case.top_k, device=device).expand_as(lists)
        slot_of_block.scatter_(1, lists.masked_fill(lists < 0, unused), slots)
        request, key = places(case.key_lengths, device)
        slot = slot_of_block[request, key // case.top_k_block]
        return (request * (case.top_k + 1) + slot).argsort(stable=True)

    def stretch(self) -> tuple[Ints, Ints]:
        keys, plain = np.asarray(self.case.key_lengths), self.case.without_mask_mod.mask
        return 0 * keys, plain.pairs(np.ones_like(keys), keys) if isinstance(plain, TopK) else keys

    def between(self, running_total: Tensor, rows: slice = EVERY_ROW) -> Tensor:
        channels, sums = running_total.shape[1:], []
        for chunk, seen, wanted in self._chunks(rows):
            totals = running_total[chunk.key_tokens.start : chunk.key_tokens.stop + 1]
            values = (
                totals.diff(dim=0).float().reshape(chunk.requests, 1, chunk.keys, channels.numel())
            )
            sums.append(_by_token(seen.float() @ values)[wanted])
        return torch.cat(sums).view(-1, self._heads, *channels)

    def sees(self, key: Tensor, rows: slice = EVERY_ROW) -> Tensor:
        in_request = key - self.first_keys[self.request[rows], None, None]
        heads, done, found = max(self._heads, key.shape[1]), 0, []
        for chunk, seen, wanted in self._chunks(rows):
            # A key of another request is looked up in one more column, which no row sees.
            padded = torch.nn.functional.pad(_by_token(seen)[wanted], (0, 1))
            own = in_request[done : done + len(padded)]
            own = own.masked_fill((own < 0) | (own > chunk.keys), chunk.keys)
            found.append(padded.expand(-1, heads, -1).gather(-1, own.expand(-1, heads, -1)))
            done += len(padded)
        return torch.cat(found)

    def over_queries(self, values: Tensor, weights: Tensor) -> Tensor:
        case, weights = self.case, weights.expand(values.shape[:2])
        sums = values.new_zeros(
            self.total_keys, case.heads_kv, values.shape[-1], dtype=torch.float64
        )
        for chunk, seen, _ in self._chunks(EVERY_ROW):
            terms = values[chunk.tokens].double() * weights[chunk.tokens, :, None]
            terms = terms.view(chunk.requests, -1, case.heads_kv, case.group, terms.shape[-1])
            if self._heads == 1:
                spread = torch.einsum("nqk,nqhc->nkhc", seen[:, 0].double(), terms.sum(3))
            else:
                by_group = torch.unflatten(seen, 1, (case.heads_kv, case.group)).double()
                spread = torch.einsum("nhgqk,nqhgc->nkhc", by_group, terms)
            sums[chunk.key_tokens] += spread.flatten(0, 1)
        return sums.float()

    def _chunks(self, rows: slice) -> Iterator[tuple[Chunk, Tensor, slice]]:
        """Each that holds some of these rows, what it sees, and which of its tokens those are.

        What it sees is [requests, 1 or query heads, rows, keys].
        """
        start, stop, _ = rows.indices(len(self.request))
        for chunk in chunks(self.case, self.device, self._heads):
            if (first := chunk.tokens.start) < stop and start < chunk.tokens.stop:
                seen = seen_keys(self.case, chunk.queries, max(chunk.keys, 1), self.device)
                seen = seen[..., : chunk.keys].expand(chunk.requests, self._heads, -1, -1)
                yield chunk, seen, slice(max(start - first, 0), stop - first)


def _by_token(x: Tensor) -> Tensor:
    """From [requests, heads, rows, ...] to [tokens, heads, ...]."""
    return x.transpose(1, 2).flatten(0, 1)
