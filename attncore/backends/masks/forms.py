"""A case's mask in the forms that libraries take."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from attncore.backends.masks.functions import ScoreFunction, score_function
from attncore.backends.masks.queries import Queries
from attncore.backends.masks.seen import seen_keys
from attncore.cases.case import Case
from attncore.cases.masks.band import Band
from attncore.cases.masks.full import Full
from attncore.cases.masks.mask import Ranges
from attncore.cases.masks.tiles import Tiling
from attncore.cases.spans import block_coverage, key_spans, row_runs

if TYPE_CHECKING:
    from torch.nn.attention.flex_attention import BlockMask

MaskMod = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]

_BLOCK = 128
_MAX_ZONES = 8192
_TRIED_SCORES = (-30.0, 1.0, 100.0)  # to see whether a function only adds to them


def explicit_mask(case: Case, device: torch.device) -> Tensor | None:
    """The smallest boolean mask that broadcasts to [batch, heads, queries, keys], true if seen.

    It is None if nothing is hidden. A padded row sees everything, since its output is not used.
    """
    if _hides_nothing(case):
        return None
    parts = []
    for queries in _blocks_of_rows(case, 1 if case.mask == Full() else case.seq_len):
        is_padding = ~queries.are_real(case)[: None if case.ragged else 1, ..., None]
        seen = seen_keys(case, queries, case.kv_len, device)
        parts.append(seen | torch.from_numpy(is_padding).to(device))
    return torch.cat(parts, dim=2)


def modify_scores(case: Case, device: torch.device) -> ScoreFunction | None:
    """`score_mod` as a function of all scores: [batch, heads, queries, keys]."""
    queries = Queries.grid(range(case.batch), range(case.heads_q), range(case.seq_len))
    return score_function(case, queries, case.kv_len, device)


def score_bias(case: Case, device: torch.device, dtype: torch.dtype) -> Tensor | None:
    """What `score_mod` adds to the scores. It broadcasts to [batch, heads, queries, keys].

    Each row is shifted so that its highest is zero, where the dtype rounds least.
    """
    parts, zero = [], torch.zeros(1, 1, 1, 1, device=device)
    for queries in _blocks_of_rows(case, case.seq_len):
        if not (score_mod := score_function(case, queries, case.kv_len, device)):
            return None
        bias = score_mod(zero).detach()
        for score in _TRIED_SCORES:
            if not score_mod(zero + score).allclose(bias + score, atol=1e-4, equal_nan=True):
                raise NotImplementedError("it takes only a `score_mod` that adds a bias")
        seen = seen_keys(case, queries, case.kv_len, device)
        highest = bias.where(seen, -torch.inf).amax(-1, keepdim=True)
        parts.append((bias - highest).where(seen, 0).to(dtype))
    return torch.cat(parts, dim=2)


def _blocks_of_rows(case: Case, rows: int) -> Iterator[Queries]:
    for first in range(0, rows, _BLOCK):
        some = range(first, min(first + _BLOCK, rows))
        yield Queries.grid(range(case.batch), range(case.heads_q), some)


def flex_block_mask(case: Case, q_lens: Tensor, kv_lens: Tensor) -> "BlockMask | None":
    """FlexAttention's mask, built from block lists and never from an S² mask."""
    from torch.nn.attention.flex_attention import BlockMask  # slow, since it imports the compiler

    if _hides_nothing(case):
        return None
    counts, indices, full_counts, full_indices = block_lists(case, kv_lens.device)
    return BlockMask.from_kv_blocks(
        counts,
        indices,
        full_counts,
        full_indices,
        BLOCK_SIZE=_BLOCK,
        mask_mod=_mask_mod(case, q_lens, kv_lens),
        seq_lengths=(case.seq_len, case.kv_len),
    )


def block_lists(case: Case, device: torch.device, transpose: bool = False) -> list[Tensor]:
    """Counts [batch, heads, rows] and indices [..., rows, columns] of partial, then full blocks.

    The batch and head axes have size 1 where the mask does not depend on them.
    """
    coverage = _coverage(case, device)
    queries = torch.tensor(case.query_lengths[: len(coverage)], device=device)[:, None]
    rows = (queries - _BLOCK * torch.arange(coverage.shape[2], device=device)).clamp(0, _BLOCK)
    is_full = (coverage > 0) & (coverage == rows[:, None, :, None] * _BLOCK)
    lists = []
    for blocks in ((coverage > 0) & ~is_full, is_full):
        used = (blocks.mT.contiguous() if transpose else blocks).int()
        lists += [used.sum(-1).int(), used.argsort(dim=-1, descending=True, stable=True).int()]
    return lists


def _coverage(case: Case, device: torch.device) -> Tensor:
    """The attended pairs in each block, which broadcast to [batch, heads, rows, columns]."""
    if isinstance(case.mask, Ranges):
        requests = range(case.batch if case.ragged else 1)
        by_mask = [
            torch.from_numpy(np.stack([block_coverage(case, r, _BLOCK, head) for r in requests]))
            for head in range(len(case.masks))
        ]
        return _by_head(case, by_mask, axis=1).to(device)
    by_row = []
    for queries in _blocks_of_rows(case, case.seq_len):
        by_key = seen_keys(case, queries, case.kv_len, device).sum(2, dtype=torch.uint8)
        by_key = torch.nn.functional.pad(by_key, (0, -case.kv_len % _BLOCK))
        by_row.append(torch.unflatten(by_key, -1, (-1, _BLOCK)).sum(-1))
    return torch.stack(by_row, dim=2)


def zone_table(case: Case, device: torch.device) -> tuple[Tensor, Tensor]:
    """A video mask as two look-ups: query i sees key j if `sees[head, zone[i], zone[j]]`.

    The head axis has size 1 if all heads have the same window.
    """
    firsts = row_runs(case, 0)  # of each tile, the valid text and the padding
    if len(firsts) > _MAX_ZONES:
        raise NotImplementedError(f"its mask table holds at most {_MAX_ZONES:,} tiles")
    zone = np.searchsorted(firsts, np.arange(case.seq_len + _BLOCK), side="right") - 1
    by_mask = []
    for head in range(len(case.masks)):
        sees = np.zeros((len(firsts), len(firsts)), dtype=bool)
        for low, high in zip(*(edge.T for edge in key_spans(case, 0, firsts, head)), strict=True):
            sees |= (firsts >= low[:, None]) & (firsts < high[:, None])
        by_mask.append(torch.from_numpy(sees))
    zones, table = torch.from_numpy(zone), _by_head(case, by_mask, axis=0)
    return zones.to(device, torch.int32), table.to(device, torch.int32)


def _by_head(case: Case, by_mask: list[Tensor], axis: int) -> Tensor:
    """Joins a tensor for each of the case's masks along a new axis, for the query heads."""
    if len(by_mask) == 1:
        return by_mask[0].unsqueeze(axis)
    return torch.stack([by_mask[head % len(by_mask)] for head in range(case.heads_q)], axis)


def _hides_nothing(case: Case) -> bool:
    return case.mask == Full() and not case.padded


def _mask_mod(case: Case, q_lens: Tensor, kv_lens: Tensor) -> MaskMod:
    """The mask as FlexAttention's function of indices. Only partial blocks consult it."""
    mask, users = case.mask, case.functions.mask_mod
    if case.mask_mod and users:
        if _hides_nothing(case.without_mask_mod):
            return users
        plain = _mask_mod(case.without_mask_mod, q_lens, kv_lens)
        return lambda b, h, q, k: plain(b, h, q, k) & users(b, h, q, k)
    if isinstance(mask, Tiling) and (mask.starts % _BLOCK).any():
        zone, sees = zone_table(case, kv_lens.device)
        if len(sees) > 1:
            return lambda b, h, q, k: sees[h, zone[q], zone[k]] != 0
        shared = sees[0]  # the flash backend of torch 2.11 cannot compile a constant index
        return lambda b, h, q, k: shared[zone[q], zone[k]] != 0
    if isinstance(mask, Tiling) or case.kind.tiled:  # only the padded text is left to hide
        valid = case.key_lengths[0]
        return lambda b, h, q, k: k < valid
    if mask == Full():
        return lambda b, h, q, k: k < kv_lens[b]
    assert isinstance(mask, Band)
    key_range, keys, shift = mask.key_range, case.kv_len, case.kv_len - case.seq_len
    shifts = kv_lens - q_lens if case.q_lengths else None
    reaches_padding = case.padded and case.two_sided  # a valid causal query never does

    def in_band(b: Tensor, h: Tensor, q: Tensor, k: Tensor) -> Tensor:
        start, stop = key_range(q + (shift if shifts is None else shifts[b]), keys)
        seen: Tensor = (k >= start) & (k < stop)
        return seen & (k < kv_lens[b]) if reaches_padding else seen

    return in_band
