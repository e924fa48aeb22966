"""Which keys does a query see? Every kind of mask answers here, with booleans on a device."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from attncore.backends.masks.functions import allowed_keys
from attncore.backends.masks.queries import Queries
from attncore.cases.case import Case
from attncore.cases.masks.function import FunctionMask
from attncore.cases.masks.mask import Ints
from attncore.cases.masks.top_k import TopK
from attncore.cases.spans import key_spans

_ENTRIES_AT_ONCE = 2**20


def seen_keys(case: Case, queries: Queries, keys: int, device: torch.device) -> Tensor:
    """Booleans [..., keys]. The axes of requests and heads have size 1 where those do not matter.

    `keys` is at least the length of each of these requests. A row that is padding sees nothing.
    """
    if isinstance(case.mask, FunctionMask):
        plain = seen_keys(case.without_mask_mod, queries, keys, device)
        return plain & allowed_keys(case, queries, keys, device)
    if isinstance(case.mask, TopK):
        return _listed(case, queries, keys, device)
    if not case.ragged:
        queries = replace(queries, request=np.zeros([1] * queries.request.ndim, dtype=np.int64))
    return _in_ranges(case, queries, keys, device)


def depends_on_head(case: Case, device: torch.device) -> bool:
    return (
        seen_keys(case, Queries.grid([0], range(case.heads_q), [0]), case.kv_len, device).size(1)
        > 1
    )


def spans_to_mask(start: Ints, stop: Ints, keys: int, device: torch.device) -> Tensor:
    """The result of `key_spans` as booleans: [..., keys]."""
    key = torch.arange(keys, device=device)
    low, high = (torch.from_numpy(edge).to(device) for edge in (start, stop))
    mask = (key >= low[..., :1]) & (key < high[..., :1])
    for i in range(1, start.shape[-1]):
        mask |= (key >= low[..., i, None]) & (key < high[..., i, None])
    return mask


def _in_ranges(case: Case, queries: Queries, keys: int, device: torch.device) -> Tensor:
    def under(mask: int) -> Tensor:
        return spans_to_mask(*key_spans(case, queries.request, queries.row, mask), keys, device)

    seen = under(0)
    for mask in range(1, len(case.masks)):
        has_it = torch.from_numpy(queries.head % len(case.masks) == mask).to(device)
        seen = torch.where(has_it[..., None], under(mask), seen)
    return seen


@lru_cache(maxsize=1)
def key_lists(case: Case, device: torch.device) -> Tensor:
    """The lists of a top-k case, as int32 [query tokens, top_k]. Callers must not change them."""
    mask = case.without_mask_mod.mask
    assert isinstance(mask, TopK)
    request = np.repeat(np.arange(case.batch), case.query_lengths)
    later_queries = np.cumsum(case.query_lengths)[request] - np.arange(len(request))
    position = np.asarray(case.key_lengths)[request] - later_queries
    step = max(_ENTRIES_AT_ONCE // mask.count, 1)
    parts = (slice(at, at + step) for at in range(0, len(request), step))
    lists = (torch.from_numpy(mask.lists(request[some], position[some])) for some in parts)
    return torch.cat([part.int() for part in lists]).to(device)


def _listed(case: Case, queries: Queries, keys: int, device: torch.device) -> Tensor:
    is_real, block = queries.are_real(case), case.top_k_block
    later_queries = np.asarray(case.query_lengths)[queries.request] - queries.row
    token, position = (
        torch.from_numpy(np.where(is_real, ends[queries.request] - later_queries, -1)).to(device)
        for ends in (np.cumsum(case.query_lengths), np.asarray(case.key_lengths))
    )
    listed, unused = key_lists(case, device)[token].long(), -(-keys // block)
    is_listed = torch.zeros(*token.shape, unused + 1, dtype=torch.bool, device=device)
    is_listed.scatter_(-1, listed.masked_fill_((listed < 0) | (listed > unused), unused), True)
    key = torch.arange(keys, device=device)
    return is_listed[..., key // block] & (key <= position[..., None])
