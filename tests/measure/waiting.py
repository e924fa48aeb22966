"""Kernels for one key, whose output is V, that wait on the GPU's own timer for a known time."""

import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import globaltimer


@triton.jit
def _wait_and_copy(source, target, nanoseconds, SIZE: tl.constexpr):
    until = globaltimer() + nanoseconds
    while globaltimer() < until:
        pass
    tl.store(target + tl.arange(0, SIZE), tl.load(source + tl.arange(0, SIZE)))


def _waiting(microseconds):
    def attention(q, k, v):
        out = torch.empty_like(v)
        _wait_and_copy[(1,)](v, out, 1000 * microseconds, v.numel())
        return out

    return attention


waits_100_us, waits_400_us = _waiting(100), _waiting(400)
