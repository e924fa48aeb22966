"""Kernels that return `(out, lse)`: honest ones, and ones whose log-sum-exp alone has a fault."""

import math

import torch


def kernel(lse=lambda scores: scores.logsumexp(-1), lse_base=None, rounded_q=False):
    """`lse` gets the scores as [batch, heads, queries, keys], with any sink as the last key."""

    def attention(q, k, v, *, causal, scale, sinks):
        scaled = (q * scale).float() if rounded_q else q.float() * scale
        scores = torch.einsum("bqhd,bkhd->bhqk", scaled, k.float())
        seen = torch.ones_like(scores[0, 0], dtype=torch.bool)
        seen = seen.tril(k.shape[1] - q.shape[1]) if causal else seen
        scores = scores.masked_fill(~seen, -1e30)
        if sinks is not None:
            scores = torch.cat([scores, sinks[:, None, None].expand_as(scores[..., :1])], -1)
        weights = scores.softmax(-1)[..., : k.shape[1]] * seen
        return torch.einsum("bhqk,bkhd->bqhd", weights, v.float()).to(q.dtype), lse(scores)

    if lse_base:
        attention.lse_base = lse_base
    return attention


def _in_base_2(scores):
    return scores.logsumexp(-1) / math.log(2)


def _with_a_row_off(scores):
    lse = scores.logsumexp(-1)
    lse[:, 1, 277] += 0.05
    return lse


def into_a_buffer(q, k, v, out, *, causal, scale, sinks):
    result, lse = honest(q, k, v, causal=causal, scale=scale, sinks=sinks)
    return out.copy_(result), lse


honest = kernel()
with_q_prescaled = kernel(rounded_q=True)
declared_in_base_2 = kernel(_in_base_2, lse_base=2)
with_none = kernel(lambda scores: None)

in_base_2 = kernel(_in_base_2)
wrongly_declared_in_base_2 = kernel(lse_base=2)
without_the_maximum = kernel(lambda s: (s - s.amax(-1, keepdim=True)).logsumexp(-1))
without_the_sink = kernel(lambda scores: scores[..., :-1].logsumexp(-1))
without_the_last_block = kernel(lambda scores: scores[..., :-16].logsumexp(-1))
tokens_first = kernel(lambda scores: scores.logsumexp(-1).transpose(1, 2))
in_16_bits = kernel(lambda scores: scores.logsumexp(-1).bfloat16())
one_row_off = kernel(_with_a_row_off)
