"""A case's mask in the forms that libraries take."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from attncore.cases.case import Case
from attncore.cases.masks.band import Ints
from attncore.cases.masks.full import Full
from attncore.cases.masks.tiles import Tiling
from attncore.cases.spans import block_coverage, key_spans, row_runs

if TYPE_CHECKING:
    from torch.nn.attention.flex_attention import BlockMask

MaskMod = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]

_BLOCK = 128
_MAX_ZONES = 8192


def spans_to_mask(start: Ints, stop: Ints, keys: int, device: torch.device) -> Tensor:
    """The result of `key_spans` as booleans: [..., keys]."""
    key = torch.arange(keys, device=device)
    low, high = (torch.from_numpy(edge).to(device) for edge in (start, stop))
    mask = (key >= low[..., :1]) & (key < high[..., :1])
    for i in range(1, start.shape[-1]):
        mask |= (key >= low[..., i, None]) & (key < high[..., i, None])
    return mask


def explicit_mask(case: Case, device: torch.device) -> Tensor | None:
    """The smallest boolean mask that broadcasts to [batch, heads, queries, keys], true if seen.

    It is None if nothing is hidden. A padded row sees everything, since its output is not used.
    """
    if _hides_nothing(case):
        return None
    requests = np.arange(case.batch if case.ragged else 1)[:, None]
    rows = np.arange(1 if case.mask == Full() else case.seq_len)
    by_mask = []
    for head in range(len(case.masks)):
        start, stop = key_spans(case, requests, rows, head)
        stop[..., 0][rows >= np.asarray(case.query_lengths)[requests]] = case.kv_len
        by_mask.append(spans_to_mask(start, stop, case.kv_len, device))
    return _by_head(case, by_mask, axis=1)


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
    requests = range(case.batch if case.ragged else 1)
    partial, full = [], []
    for head in range(len(case.masks)):
        coverage = np.stack([block_coverage(case, request, _BLOCK, head) for request in requests])
        queries = np.asarray(case.query_lengths)[requests, None]
        rows = np.clip(queries - _BLOCK * np.arange(coverage.shape[1]), 0, _BLOCK)
        is_full = (coverage > 0) & (coverage == rows[..., None] * _BLOCK)
        full.append(torch.from_numpy(is_full))
        partial.append(torch.from_numpy((coverage > 0) & ~is_full))
    lists = []
    for blocks in (partial, full):
        used = _by_head(case, blocks, axis=1).to(device, torch.int32)
        used = used.mT.contiguous() if transpose else used
        lists += [used.sum(-1).int(), used.argsort(dim=-1, descending=True, stable=True).int()]
    return lists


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
    mask = case.mask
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
    key_range, keys, shift = mask.key_range, case.kv_len, case.kv_len - case.seq_len
    shifts = kv_lens - q_lens if case.q_lengths else None
    reaches_padding = case.padded and case.two_sided  # a valid causal query never does

    def in_band(b: Tensor, h: Tensor, q: Tensor, k: Tensor) -> Tensor:
        start, stop = key_range(q + (shift if shifts is None else shifts[b]), keys)
        seen: Tensor = (k >= start) & (k < stop)
        return seen & (k < kv_lens[b]) if reaches_padding else seen

    return in_band
