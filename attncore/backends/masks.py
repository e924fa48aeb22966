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
    requests = np.arange(case.batch if case.lengths else 1)[:, None]
    rows = np.arange(1 if case.mask == Full() else case.seq_len)
    start, stop = key_spans(case, requests, rows)
    stop[..., 0][rows >= np.asarray(case.query_lengths)[requests]] = case.kv_len
    return spans_to_mask(start, stop, case.kv_len, device)[:, None]


def flex_block_mask(case: Case, kv_lens: Tensor) -> "BlockMask | None":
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
        mask_mod=_mask_mod(case, kv_lens),
        seq_lengths=(case.seq_len, case.kv_len),
    )


def block_lists(case: Case, device: torch.device, transpose: bool = False) -> list[Tensor]:
    """Counts [batch, 1, rows] and indices [..., rows, columns] of partial, then full blocks."""
    partial, full = [], []
    for request in range(case.batch if case.lengths else 1):
        coverage = block_coverage(case, request, _BLOCK)
        rows_left = case.query_lengths[request] - _BLOCK * np.arange(len(coverage))
        whole = np.clip(rows_left, 0, _BLOCK)[:, None] * _BLOCK
        full.append((coverage > 0) & (coverage == whole))
        partial.append((coverage > 0) & ~full[-1])
    lists = []
    for blocks in (partial, full):
        used = torch.from_numpy(np.stack(blocks)).to(device, torch.int32)[:, None]
        used = used.mT.contiguous() if transpose else used
        lists += [used.sum(-1).int(), used.argsort(dim=-1, descending=True, stable=True).int()]
    return lists


def zone_table(case: Case, device: torch.device) -> tuple[Tensor, Tensor]:
    """A video mask as two look-ups: query i sees key j if `sees[zone[i], zone[j]]`."""
    firsts = row_runs(case, 0)  # of each tile, the valid text and the padding
    if len(firsts) > _MAX_ZONES:
        raise NotImplementedError(f"its mask table holds at most {_MAX_ZONES:,} tiles")
    zone = np.searchsorted(firsts, np.arange(case.seq_len + _BLOCK), side="right") - 1
    sees = np.zeros((len(firsts), len(firsts)), dtype=bool)
    for low, high in zip(*(edge.T for edge in key_spans(case, 0, firsts)), strict=True):
        sees |= (firsts >= low[:, None]) & (firsts < high[:, None])
    zones, seen = (torch.from_numpy(x).to(device, torch.int32) for x in (zone, sees))
    return zones, seen


def _hides_nothing(case: Case) -> bool:
    return case.mask == Full() and not case.padded


def _mask_mod(case: Case, kv_lens: Tensor) -> MaskMod:
    """The mask as FlexAttention's function of indices. Only partial blocks consult it."""
    mask = case.mask
    if isinstance(mask, Tiling) and mask.tile_tokens % _BLOCK:
        zone, sees = zone_table(case, kv_lens.device)
        return lambda b, h, q, k: sees[zone[q], zone[k]] != 0
    if isinstance(mask, Tiling) or case.kind.tiled:  # only the padded text is left to hide
        valid = case.key_lengths[0]
        return lambda b, h, q, k: k < valid
    if mask == Full():
        return lambda b, h, q, k: k < kv_lens[b]
    key_range, keys, shift = mask.key_range, case.kv_len, case.kv_len - case.seq_len

    def in_band(b: Tensor, h: Tensor, q: Tensor, k: Tensor) -> Tensor:
        start, stop = key_range(q + shift, keys)  # a valid causal query never reaches the padding
        seen: Tensor = (k >= start) & (k < stop)
        return seen

    return in_band
