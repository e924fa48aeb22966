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
    modify_scores: Callable[[Tensor], Tensor] | None,
    scale: float,
    softcap: float | None,
    sinks_in_dtype: Tensor | None,
    dropout: float,
    page_table: Tensor | None,
    kv_len: int,
    k_scale: float,
    v_scale: float,
    cu_seqlens_q: Tensor,
    kv_lens: Tensor,
    batch_invariant: bool,
    lse: bool = False,
) -> Callable[[], Any]:
    hidden, blind = None, None
    if mask is not None:
        seen, blind = reveal_blind_rows(mask)
        hidden = ~seen
    sizes = list(zip(cu_seqlens_q.diff().tolist(), kv_lens.tolist(), strict=True))

    def attend(q: Tensor, k: Tensor, v: Tensor, hidden: Tensor | None) -> tuple[Tensor, ...]:
        grouped = rearrange(q, "b (h g) s d -> b h g s d", h=k.shape[1])
        scores = einsum(grouped, k, "b h g s d, b h t d -> b h g s t").flatten(1, 2) * scale
        if softcap:
            scores = softcap * (scores / softcap).tanh()
        if modify_scores:  # in fp32, as FlexAttention calls it
            scores = modify_scores(scores.float()).expand_as(scores)
        if hidden is not None:
            scores = scores.masked_fill(hidden, -torch.inf)
        if sinks_in_dtype is None:
            weights = scores.softmax(-1)
        else:
            sinks = sinks_in_dtype[:, None, None].expand(*scores.shape[:3], 1)
            scores = torch.cat([scores, sinks], dim=-1)
            weights = scores.softmax(-1)[..., :-1]
        weights = torch.nn.functional.dropout(weights.to(v.dtype), dropout)
        weights = rearrange(weights, "b (h g) s t -> b h g s t", h=k.shape[1])
        out = einsum(weights, v, "b h g s t, b h t d -> b h g s d").flatten(1, 2)
        return (out, scores.float().logsumexp(-1, keepdim=True)) if lse else (out,)

    def attend_to_one(request: int, k: Tensor, v: Tensor) -> list[Tensor]:
        """Without its padding, it has the same shapes in any batch."""
        (queries, keys), one = sizes[request], slice(request, request + 1)
        own_k, own_v = (x[one, :, :keys].contiguous() for x in (k, v))
        of_all = None if hidden is None else hidden.expand(len(q), -1, q.shape[2], -1)
        own_hidden = None if of_all is None else of_all[one, :, :queries, :keys]
        results = attend(q[one, :, :queries].contiguous(), own_k, own_v, own_hidden)
        return [torch.nn.functional.pad(x, (0, 0, 0, q.shape[2] - queries)) for x in results]

    def call() -> Any:
        keys, values = k, v
        if page_table is not None:
            keys = gather_pages(k, page_table, kv_len, k_scale, q.dtype)
            values = gather_pages(v, page_table, kv_len, v_scale, q.dtype)
        if batch_invariant:
            requests = [attend_to_one(request, keys, values) for request in range(len(q))]
            out, *sums = map(torch.cat, zip(*requests, strict=True))
        else:
            out, *sums = attend(q, keys, values, hidden)
        out = out if blind is None else out.masked_fill(blind, 0)
        return (out, sums[0][..., 0]) if lse else out

    return call
