"""What the paged functions compute, in plain torch and float64. It is for reading and for tests.

Each twin returns the output and the log-sum-exp.
"""

import itertools

import torch
from torch import Tensor

from attncore.kernels.paged.call import LATENT_DIM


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
) -> tuple[Tensor, Tensor]:
    out = torch.zeros_like(q, dtype=torch.float64)
    lse = out.new_zeros(q.shape[:2])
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
        lse[first:stop] = log_sum.flatten(1)
    return out, lse.T


def paged_mla_twin(
    q: Tensor,
    cache: Tensor,
    page_table: Tensor,
    kv_lens: Tensor,
    *,
    scale: float,
    indices: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    outs, sums, page_size = [], [], cache.shape[1]
    for request, length in enumerate(kv_lens.tolist()):
        key = torch.arange(length, device=q.device) if indices is None else indices[request]
        key = key[(key >= 0) & (key < length)]
        k = cache[page_table[request, key // page_size], key % page_size].double().flatten(1)
        scores = q[request].double() @ k.T * scale
        outs.append(scores.softmax(-1) @ k[:, :LATENT_DIM])
        sums.append(scores.logsumexp(-1))
    return torch.stack(outs), torch.stack(sums, 1)
