"""Kernels with bugs that only some shapes show."""

import ctypes
import time

import torch


def _attend(q, k, v, causal, scale, keys, kv_head_of=None):
    """`keys` is the number of keys that each request sees."""
    heads = torch.arange(q.shape[2])
    kv_head = heads // (q.shape[2] // k.shape[2]) if kv_head_of is None else kv_head_of(heads)
    q32, k32, v32 = (x.float().transpose(1, 2) for x in (q, k[:, :, kv_head], v[:, :, kv_head]))
    key = torch.arange(k.shape[1])
    seen = key < torch.as_tensor(keys).reshape(-1, 1, 1, 1)
    if causal:
        seen = seen & (key <= torch.arange(q.shape[1])[:, None] + k.shape[1] - q.shape[1])
    blind = ~seen.any(-1, keepdim=True)
    weights = (q32 @ k32.mT * scale).masked_fill(~seen & ~blind, -torch.inf).softmax(-1)
    return (weights.masked_fill(blind, 0) @ v32).transpose(1, 2).to(q.dtype)


def honest(q, k, v, *, causal, scale, lengths):
    return _attend(q, k, v, causal, scale, lengths)


def drops_the_tail(q, k, v, *, causal, scale):
    return _attend(q, k, v, causal, scale, k.shape[1] // 64 * 64 or k.shape[1])


def drops_a_tail_of_one(q, k, v, *, causal, scale):
    keys = k.shape[1]
    return _attend(q, k, v, causal, scale, keys - (keys > 128 and keys % 128 == 1))


def tail_in_causal_backward(q, k, v, *, causal, scale):
    whole = q.shape[1] // 32 * 32
    if causal and whole:
        q = torch.cat([q[:, :whole], q[:, whole:].detach()], dim=1)
    return _attend(q, k, v, causal, scale, k.shape[1])


def interleaves_groups(q, k, v, *, causal, scale):
    return _attend(q, k, v, causal, scale, k.shape[1], lambda head: head % k.shape[2])


def raises_on_an_empty_request(q, k, v, *, causal, scale, lengths):
    if not lengths.all():
        raise ZeroDivisionError("a request is empty")
    return _attend(q, k, v, causal, scale, lengths)


def segfaults_on_a_tail(q, k, v, *, causal, scale):
    if k.shape[1] > 64 and k.shape[1] % 64:
        ctypes.string_at(0)
    return _attend(q, k, v, causal, scale, k.shape[1])


def hangs_on_a_tail(q, k, v, *, causal, scale):
    if k.shape[1] > 64 and k.shape[1] % 64:
        time.sleep(1000)
    return _attend(q, k, v, causal, scale, k.shape[1])


def refuses(q, k, v):
    raise NotImplementedError("it is not written yet")
