"""Standard attention: every score is stored, in the case's dtype."""

from collections.abc import Callable
from typing import Any

import torch
from einops import einsum, rearrange
from torch import Tensor

from attncore.backends.libraries.dense import gather_pages, reveal_blind_rows


def version() -> str:
    return str(torch.__version__)


def prepare(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    mask: Tensor | None,
    scale: float,
    softcap: float | None,
    sinks_in_dtype: Tensor | None,
    dropout: float,
    page_table: Tensor | None,
    kv_len: int,
    k_scale: float,
    v_scale: float,
    lse: bool = False,
) -> Callable[[], Any]:
    hidden, blind = None, None
    if mask is not None:
        seen, blind = reveal_blind_rows(mask)
        hidden = ~seen

    def call() -> Any:
        keys, values = k, v
        if page_table is not None:
            keys = gather_pages(k, page_table, kv_len, k_scale, q.dtype)
            values = gather_pages(v, page_table, kv_len, v_scale, q.dtype)
        grouped = rearrange(q, "b (h g) s d -> b h g s d", h=keys.shape[1])
        scores = einsum(grouped, keys, "b h g s d, b h t d -> b h g s t").flatten(1, 2) * scale
        if softcap:
            scores = softcap * (scores / softcap).tanh()
        if hidden is not None:
            scores = scores.masked_fill(hidden, -torch.inf)
        if sinks_in_dtype is None:
            weights = scores.softmax(-1)
        else:
            sinks = sinks_in_dtype[:, None, None].expand(*scores.shape[:3], 1)
            scores = torch.cat([scores, sinks], dim=-1)
            weights = scores.softmax(-1)[..., :-1]
        weights = torch.nn.functional.dropout(weights, dropout)
        weights = rearrange(weights, "b (h g) s t -> b h g s t", h=keys.shape[1])
        out = einsum(weights, values, "b h g s t, b h t d -> b h g s d").flatten(1, 2)
        out = out if blind is None else out.masked_fill(blind, 0)
        return (out, scores.float().logsumexp(-1)) if lse else out

    return call
