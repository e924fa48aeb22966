"""What `paged_attention` computes, in plain torch and float64. It is for reading and for tests."""

import itertools

import torch
from torch import Tensor


def paged_attention_twin(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    page_table: Tensor,
    kv_lens: Tensor,
    cu_seqlens_q: Tensor,
    *,
    scale: float | None = None,
    window: int | None = None,
    softcap: float | None = None,
    sinks: Tensor | None = None,
    k_scale: float = 1.0,
    v_scale: float = 1.0,
) -> Tensor:
    out = torch.zeros_like(q, dtype=torch.float64)
    page_size, heads_kv = k_cache.shape[1:3]
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    for request, (first, stop) in enumerate(itertools.pairwise(cu_seqlens_q.tolist())):
        key = torch.arange(int(kv_lens[request]), device=q.device)
        slots = page_table[request, key // page_size], key % page_size
        k, v = k_cache[slots].double() * k_scale, v_cache[slots].double() * v_scale
        queries = torch.unflatten(q[first:stop].double(), 1, (heads_kv, -1))
        scores = torch.einsum("qhgd,khd->qhgk", queries, k) * scale
        if softcap:
            scores = softcap * torch.tanh(scores / softcap)
        position = torch.arange(first - stop, 0, device=q.device) + len(key)
        behind = position[:, None, None, None] - key
        scores = scores.masked_fill((behind < 0) | (behind >= (window or len(key))), -torch.inf)
        log_sum = scores.logsumexp(-1, keepdim=True)
        if sinks is not None:
            log_sum = log_sum.logaddexp(sinks.double().view(heads_kv, -1, 1))
        weights = (scores - log_sum).exp().nan_to_num(0)
        out[first:stop] = torch.einsum("qhgk,khd->qhgd", weights, v).flatten(1, 2)
    return out
