"""Kernels for every workload that go through their keys in blocks, honestly or with one fault.

Each is a way of mixing V, [heads, keys, dim], by the masked scores, [heads, queries, keys].
"""

import math

import torch

from tests.checker.feature_kernels import kernel

BLOCK, SPLITS = 64, 4


def _of(mix, **settings):
    return kernel(mix=lambda o: lambda *given: mix(*given, **settings))


def _rounded(x, dtype):
    return x + (x.to(dtype).float() - x).detach()


def _polynomial_exp(x):
    """As flash-attn 4 has it: a cubic for the fraction of the power of two."""
    power = (x.detach() / math.log(2)).clamp(min=-126)
    fraction = power - power.floor()
    value = (
        1 + fraction * (0.69515 + fraction * (0.22756 + fraction * 0.07712))
    ) * power.floor().exp2()
    return value * (x - x.detach()).exp()


def _online(scores, v, dtype, fault=None, lazy=0.0, backwards=False, exp=torch.exp):
    top = scores.new_full((*scores.shape[:2], 1), -1e30)
    total, out = torch.zeros_like(top), scores.new_zeros(*scores.shape[:2], v.shape[-1])
    blocks = list(zip(scores.split(BLOCK, -1), v.split(BLOCK, 1), strict=True)) if v.numel() else []
    for number, (block, values) in enumerate(blocks[::-1] if backwards else blocks):
        highest = block.detach().amax(-1, keepdim=True)
        raises = top < -1e29 if fault == "first maximum" else highest > top + lazy
        new_top = torch.where(raises, highest, top)
        shrink, top = (top - new_top).exp(), new_top
        is_first = shrink == 0 if fault else False
        if fault == "last rescale" and number == len(blocks) - 1:
            shrink = torch.where(is_first & (total == 0), 0, 1.0)
        p = exp(block - top) * (block > -1e29)
        total = total * shrink + p.sum(-1, keepdim=True)
        out = out * (1 if fault == "accumulator" else shrink) + _rounded(p, dtype) @ values
    return out / torch.where(total > 0, total, 1)


def _split(scores, v, dtype, fault=None, splits=SPLITS):
    """Split-K, with partial results in the case's dtype."""
    if not v.numel():
        return scores @ v
    size = -(-v.shape[1] // splits)
    partials, sizes = [], []
    for block, values in zip(scores.split(size, -1), v.split(size, 1), strict=True):
        if fault == "drops" and partials:
            block, values = block[..., 1:], values[:, 1:]
        if fault == "K before" and partials:
            block = torch.cat([scores[..., len(partials) * size - 1, None], block[..., 1:]], -1)
        partials.append(_rounded(block.softmax(-1) @ values, dtype))
        sizes.append(block.logsumexp(-1, keepdim=True))
    sizes = torch.stack(sizes)
    if fault == "unweighted":
        sizes = torch.where(sizes > -1e29, 0, sizes)
    return (sizes.softmax(0) * torch.stack(partials)).sum(0)


def _any_order(scores, v, dtype):
    """Adds its blocks in another order on every call, as atomics do."""
    terms = list(zip(scores.softmax(-1).split(BLOCK, -1), v.split(BLOCK, 1), strict=True))
    return sum(terms[i][0] @ terms[i][1] for i in torch.randperm(len(terms)))


online = _of(_online)
online_backwards = _of(_online, backwards=True)
lazy_rescaling = _of(_online, lazy=8 * math.log(2))
polynomial_exp = _of(_online, exp=_polynomial_exp)
split_in_16_bits = _of(_split)
many_splits = _of(_split, splits=100)
any_order = _of(_any_order)

keeps_the_first_maximum = _of(_online, fault="first maximum")
keeps_the_last_maximum = _of(_online, fault="first maximum", backwards=True)
never_rescales_the_accumulator = _of(_online, fault="accumulator", lazy=8 * math.log(2))
omits_the_last_rescale = _of(_online, fault="last rescale")
averages_its_splits = _of(_split, fault="unweighted")
drops_a_key_at_each_split = _of(_split, fault="drops")
reads_k_before_each_split = _of(_split, fault="K before")


def _newest_from_before(x, axis):
    keys = x.shape[axis]
    index = torch.arange(keys, device=x.device).clamp(max=max(keys - 2, 0))
    return x.index_select(axis, index)


newest_k_from_before = _of(
    lambda s, v, _: _newest_from_before(s, -1).where(s > -1e29, s).softmax(-1) @ v
)
newest_v_from_before = _of(lambda s, v, _: s.softmax(-1) @ _newest_from_before(v, 1))
clamps_its_scores = _of(lambda s, v, _: s.clamp(max=80).softmax(-1) @ v)
doubles_one_key = _of(
    lambda s, v, _: (s + math.log(2) * (torch.arange(s.shape[-1]).to(s) == 5003)).softmax(-1) @ v
)


def _floor_of_maximum(scores, v, dtype):
    if not v.numel():
        return scores @ v
    p = (scores - scores.detach().amax(-1, keepdim=True).clamp(min=-20)).exp()
    return p @ v / p.sum(-1, keepdim=True).clamp(min=1e-30)


maximum_starts_too_high = _of(_floor_of_maximum)


def _skips(scores, v, dtype):
    """Leaves out the blocks whose scores are all 7 below the running maximum."""
    tops = torch.stack([block.amax(-1) for block in scores.split(BLOCK, -1)], -1)
    skipped = (tops < tops.cummax(-1).values - 7).repeat_interleave(BLOCK, -1)
    return scores.masked_fill(skipped[..., : v.shape[1]], -1e30).softmax(-1) @ v


skips_low_blocks = _of(_skips)
nan_at_the_top_of_fp8 = kernel(
    v=lambda o: o["v"].float().where(o["v"].float().abs() < 256, math.nan)
)
