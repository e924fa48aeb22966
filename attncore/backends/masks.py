"""A case's mask and paged cache in the forms that libraries take."""

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from attncore.backends.base import Tensors, refuse_if
from attncore.cases.case import Case
from attncore.cases.mask import Ints, block_coverage, key_spans, row_runs

BLOCK = 128
_MAX_ZONES = 8192


def spans_to_mask(start: Ints, stop: Ints, keys: range, device: torch.device) -> Tensor:
    """`key_spans` as booleans over `keys`: [..., len(keys)]."""
    key = torch.arange(keys.start, keys.stop, device=device)
    low, high = (torch.from_numpy(edge).to(device) for edge in (start, stop))
    mask = (key >= low[..., :1]) & (key < high[..., :1])
    for i in range(1, start.shape[-1]):
        mask |= (key >= low[..., i, None]) & (key < high[..., i, None])
    return mask


def explicit_mask(case: Case, keys: int, device: torch.device) -> tuple[Tensor, Tensor | None]:
    """The smallest boolean mask that broadcasts to [batch, heads, queries, keys], true if seen.

    Softmax over no keys is NaN, so a row that sees none is shown all. The second result marks
    the valid ones among those rows, whose output the caller sets to zero.
    """
    requests = np.arange(case.batch if case.lengths else 1)[:, None]
    rows = np.arange(case.seq_len if case.causal or case.sparse else 1)
    start, stop = key_spans(case, requests, rows)
    blind = (stop == start).all(axis=-1)
    stop[..., 0][blind] = keys
    start[..., 0][blind] = 0
    blind &= rows < np.asarray(case.q_lengths)[requests]
    zero = torch.from_numpy(blind).to(device)[:, None, :, None] if blind.any() else None
    return spans_to_mask(start, stop, range(keys), device)[:, None], zero


def block_lists(case: Case, device: torch.device, transpose: bool = False) -> list[Tensor]:
    """Counts [batch, 1, rows] and indices [..., rows, columns] of partial, then full blocks."""
    partial, full = [], []
    for request in range(case.batch if case.lengths else 1):
        coverage = block_coverage(case, request, BLOCK)
        valid_rows = np.clip(case.q_lengths[request] - BLOCK * np.arange(len(coverage)), 0, BLOCK)
        full.append((coverage > 0) & (coverage == valid_rows[:, None] * BLOCK))
        partial.append((coverage > 0) & ~full[-1])
    lists = []
    for blocks in (partial, full):
        used = torch.from_numpy(np.stack(blocks)).to(device, torch.int32)[:, None]
        used = used.mT.contiguous() if transpose else used
        lists += [used.sum(-1).int(), used.argsort(dim=-1, descending=True, stable=True).int()]
    return lists


def zone_table(case: Case, device: torch.device) -> tuple[Tensor, Tensor]:
    """A video mask as two look-ups: query i sees key j if `sees[zone[i], zone[j]]`."""
    firsts = row_runs(case, 0)  # each tile, the valid text, the padding
    refuse_if(len(firsts) > _MAX_ZONES, f"its mask table holds at most {_MAX_ZONES:,} tiles")
    zone = np.searchsorted(firsts, np.arange(case.seq_len + BLOCK), side="right") - 1
    sees = np.zeros((len(firsts), len(firsts)), dtype=bool)
    for low, high in zip(*(edge.T for edge in key_spans(case, 0, firsts)), strict=True):
        sees |= (firsts >= low[:, None]) & (firsts < high[:, None])
    return tuple(torch.from_numpy(x).to(device, torch.int32) for x in (zone, sees))  # type: ignore[return-value]


def unpaged(case: Case, t: Tensors) -> tuple[Tensor, Tensor]:
    """K and V as [batch, heads, keys, dim], from the bhsd layout. For decode this is a copy."""
    if case.workload != "decode":
        return t.k, t.v
    k, v = (
        rearrange(cache.transpose(1, 2)[t.page_table], "b p s h d -> b h (p s) d")
        for cache in (t.k, t.v)
    )
    return k[:, :, : case.kv_len], v[:, :, : case.kv_len]
