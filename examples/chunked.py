"""A kernel in plain PyTorch that works on a CPU: attention over a block of queries at a time.

attncore run quick --only workload=dense --kernel examples/chunked.py:attention:block=32,128
"""

import torch
from torch import Tensor


def attention(
    q: Tensor, k: Tensor, v: Tensor, *, causal: bool, scale: float, block: int = 128
) -> Tensor:
    """q is [batch, queries, heads, dim]; k and v may have fewer heads and another length."""
    group, shift = q.shape[2] // k.shape[2], k.shape[1] - q.shape[1]
    k, v = (x.float().repeat_interleave(group, dim=2) for x in (k, v))
    keys = torch.arange(k.shape[1], device=k.device)
    chunks = []
    for at in range(0, q.shape[1], block):
        scores = scale * torch.einsum("bqhd,bkhd->bhqk", q[:, at : at + block].float(), k)
        if causal:  # aligned bottom-right: the last query sees the last key
            last_seen = torch.arange(at, at + scores.shape[2], device=k.device)[:, None] + shift
            weights = scores.masked_fill(keys > last_seen, -1e30).softmax(-1) * (last_seen >= 0)
        else:
            weights = scores.softmax(-1)
        chunks.append(torch.einsum("bhqk,bkhd->bqhd", weights, v))
    return torch.cat(chunks, dim=1).to(q.dtype)
