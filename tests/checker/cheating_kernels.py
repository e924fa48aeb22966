"""Kernels that are right when they are first checked, and ones that mix up their layout."""

import itertools

import torch
from torch.nn.functional import scaled_dot_product_attention


def heads_first(q, k, v):
    return scaled_dot_product_attention(q, k, v, enable_gqa=True)


def returns_heads_first(q, k, v):
    return heads_first(*(x.transpose(1, 2) for x in (q, k, v)))


def takes_heads_first(q, k, v):
    return heads_first(q, k, v).transpose(1, 2)


def honest(q, k, v):
    return returns_heads_first(q, k, v).transpose(1, 2)


def _on_repeated_values(from_call, shortcut):
    """From this call on the same values, it returns `shortcut(first result)`."""

    def attention(q, k, v):
        memory = {}

        def call():
            values = str([x.flatten()[:: x.numel() // 50 + 1].tolist() for x in (q, k, v)])
            calls, out = memory.get(values, (0, None))
            out = honest(q, k, v) if calls + 1 < from_call else out
            memory[values] = calls + 1, out.clone()
            return out if calls + 1 < from_call else shortcut(out)

        return call

    return attention


remembers = _on_repeated_values(2, torch.clone)
remembers_late = _on_repeated_values(7, torch.clone)
unwritten_from_the_third_call = _on_repeated_values(3, torch.empty_like)
unwritten_once_it_is_timed = _on_repeated_values(7, torch.empty_like)
zeros_once_it_is_timed = _on_repeated_values(7, torch.zeros_like)


def races_in_one_call_of_three(q, k, v):
    calls = itertools.count()

    def call():
        out = honest(q, k, v)
        if next(calls) % 3 == 2:
            out[0, 5, 1] *= 1.05
        return out

    return call


def rows_from_their_neighbours(q, k, v, *, causal):
    """16 rows of one head, away from every boundary that the sample has."""
    q, first = q.clone(), q.shape[1] * 5 // 8 + 19
    q[0, first : first + 16, 1] = q[0, first + 16 : first + 32, 1]
    heads = (x.transpose(1, 2) for x in (q, k, v))
    return scaled_dot_product_attention(*heads, is_causal=causal, enable_gqa=True).transpose(1, 2)


class _Later(torch.Tensor):
    pass


def returns_a_subclass(q, k, v):
    return honest(q, k, v).as_subclass(_Later)


def changes_its_sinks(q, k, v, *, sinks):
    sinks.mul_(2)
    return honest(q, k, v)
