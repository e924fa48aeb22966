"""Compiled FlexAttention."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
import torch._dynamo
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, flex_attention


def version() -> str:
    return str(torch.__version__)


def prepare(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    block_mask: BlockMask | None,
    scale: float,
    softcap: float | None,
) -> Callable[[], Any]:
    options: dict[str, Any] = {
        "block_mask": block_mask,
        "scale": scale,
        "enable_gqa": q.shape[1] > k.shape[1],
    }
    if softcap:
        options["score_mod"] = lambda score, b, h, q, k: softcap * torch.tanh(score / softcap)
    return partial(_compiled(), q, k, v, **options)


@cache
def _compiled() -> Callable[..., Any]:
    # Past its recompile limit, a compiled function silently runs unfused; fullgraph makes it raise.
    torch._dynamo.config.recompile_limit = 1_000_000
    torch._dynamo.config.accumulated_recompile_limit = 1_000_000
    return torch.compile(flex_attention, fullgraph=True, dynamic=False)
