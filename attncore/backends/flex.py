"""Compiled FlexAttention, with block masks built from block lists and never from an S² mask."""

import importlib
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
import torch._dynamo
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, flex_attention

from attncore.backends.base import Layout, Prepared, Tensors, need_program, refuse_if
from attncore.backends.masks import BLOCK, block_lists, zone_table
from attncore.cases.case import Case

MaskMod = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]


def version(device: torch.device) -> str:
    if device.type == "cuda":
        importlib.import_module("triton")
        need_program("a C compiler", "gcc", "clang")
    else:
        need_program("a C++ compiler", "g++", "clang++")
    return str(torch.__version__)


def accept(case: Case, device: torch.device) -> Layout:
    refuse_if(case.backward and device.type == "cpu", "FlexAttention has no backward on a CPU")
    refuse_if(case.head_dim < 16, f"FlexAttention's smallest head size is 16, not {case.head_dim}")
    return Layout("bhsd")


def prepare(case: Case, t: Tensors) -> Prepared:
    block_mask = None
    if case.causal or case.padded or case.sparse:
        counts, indices, full_counts, full_indices = block_lists(case, t.q.device)
        block_mask = BlockMask.from_kv_blocks(
            counts,
            indices,
            full_counts,
            full_indices,
            BLOCK_SIZE=BLOCK,
            mask_mod=_mask_mod(case, t),
            seq_lengths=(case.seq_len, case.kv_len),
        )
    gqa = case.group > 1
    return Prepared(partial(_compiled(), t.q, t.k, t.v, block_mask=block_mask, enable_gqa=gqa))


@cache
def _compiled() -> Callable[..., Any]:
    # Past its recompile limit, a compiled function silently runs unfused; fullgraph makes it raise.
    torch._dynamo.config.recompile_limit = 1_000_000
    torch._dynamo.config.accumulated_recompile_limit = 1_000_000
    return torch.compile(flex_attention, fullgraph=True, dynamic=False)


def _mask_mod(case: Case, t: Tensors) -> MaskMod:
    """Only partial blocks consult it."""
    if case.sparse and case.tiling.tile_tokens % BLOCK:
        zone, sees = zone_table(case, t.q.device)
        return lambda b, h, q, k: sees[zone[q], zone[k]] != 0
    if case.workload == "video":
        valid = case.kv_lengths[0]
        return lambda b, h, q, k: k < valid
    lengths, shift, window = t.kv_lens, case.kv_len - case.seq_len, case.window
    if not case.causal:
        return lambda b, h, q, k: k < lengths[b]
    # A valid causal query never reaches the padding.
    if window:
        return lambda b, h, q, k: (k <= q + shift) & (k > q + shift - window)
    return lambda b, h, q, k: k <= q + shift
