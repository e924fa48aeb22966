"""Decode kernels that are right, and that split their keys by a rule of their own."""

import itertools

import torch

_calls = itertools.cycle(range(50))


def kernel(keys_in_a_split):
    """`keys_in_a_split(batch, batch_invariant)`"""

    def attention(q, k, v, *, page_table, kv_lens, batch_invariant):
        step, outputs = keys_in_a_split(len(q), batch_invariant), []
        for query, pages, length in zip(q[:, 0], page_table, kv_lens, strict=True):
            keys, values = (x[pages].flatten(0, 1)[:length].transpose(0, 1) for x in (k, v))
            weights = (query[:, None] @ keys.mT * q.shape[-1] ** -0.5).softmax(-1)
            splits = zip(weights.split(step, -1), values.split(step, -2), strict=True)
            outputs.append(sum(some @ own for some, own in splits).transpose(0, 1))
        return torch.stack(outputs)

    return attention


fixed_splits = kernel(lambda batch, asked: 64)
with_a_mode = kernel(lambda batch, asked: 64 if asked else 32 * batch)
ignores_its_mode = kernel(lambda batch, asked: 32 * batch)


def in_any_order(q, k, v, *, page_table, kv_lens, batch_invariant):
    """As with atomics, its bits change from call to call."""
    splitting = kernel(lambda batch, asked: 20 + next(_calls))
    return splitting(q, k, v, page_table=page_table, kv_lens=kv_lens, batch_invariant=False)


def only_three_requests(q, k, v, *, page_table, kv_lens):
    if len(q) != 3:
        raise SystemExit("it is made for three")
    return fixed_splits(q, k, v, page_table=page_table, kv_lens=kv_lens, batch_invariant=False)
