"""The kernels of `attncore.kernels`."""

from functools import partial

import torch
import triton

from attncore import __version__
from attncore.backends.base import (
    AMPERE_ON,
    Layout,
    Prepared,
    Tensors,
    need_capability,
    need_program,
    refuse_if,
)
from attncore.cases.case import Case
from attncore.kernels import paged_decode, sliding_tile_attention
from attncore.kernels.arguments import HEAD_DIMS


def version(device: torch.device) -> str:
    need_capability(device, *AMPERE_ON)
    need_program("a C compiler", "gcc", "clang")
    return f"{__version__} (Triton {triton.__version__})"


def accept(case: Case, device: torch.device) -> Layout:
    refuse_if(
        case.head_dim not in HEAD_DIMS, f"head sizes are 64, 128 and 256, not {case.head_dim}"
    )
    return Layout("bshd")


def prepare(case: Case, t: Tensors) -> Prepared:
    if case.workload == "decode":
        q, paging = t.q[:, 0], (t.page_table, t.kv_lens)
        return Prepared(lambda: paged_decode(q, t.k, t.v, *paging, window=case.window)[:, None])
    tiling = case.tiling
    sizes = partial(sliding_tile_attention, canvas=tiling.canvas, tile=tiling.tile)
    return Prepared(partial(sizes, t.q, t.k, t.v, window=tiling.window, text_len=case.text_len))
