"""The forms that a user's kernel may take."""

import functools

import torch
from torch.nn.functional import scaled_dot_product_attention as sdpa


def _bshd(q, k, v, mask=None):
    heads_first = (x.transpose(1, 2) for x in (q, k, v))
    return sdpa(*heads_first, attn_mask=mask, enable_gqa=True).transpose(1, 2)


def plain(Q, K, V):
    assert Q.is_contiguous() and K.is_contiguous()
    return sdpa(Q, K, V)


plain.layout = "bhsd"
builtin = functools.partial(sdpa)
builtin.layout = "bhsd"


def swallows_options(q, k, v, **options):
    return _bshd(q, k, v)


def into_out(q, k, v, out, text_len, *, canvas):
    valid = canvas[0] * canvas[1] * canvas[2] + text_len
    out[:, :valid] = _bshd(q[:, :valid], k[:, :valid], v[:, :valid])


def packed(q, k, v, *, cu_seqlens):
    cuts = cu_seqlens.tolist()[1:-1]

    def call():
        parts = zip(*(x[None].tensor_split(cuts, dim=1) for x in (q, k, v)), strict=True)
        return torch.cat([_bshd(*part)[0] for part in parts])

    return call


def paged(q, k, v, *, page_table, kv_lens):
    k, v = (cache[page_table].flatten(1, 2) for cache in (k, v))
    seen = torch.arange(k.shape[1], device=k.device) < kv_lens[:, None, None, None]
    return _bshd(q, k, v, seen)


def no_autograd(q, k, v):
    return _bshd(q, k, v).detach()


def declines(q, k, v):
    raise NotImplementedError("only head size 128")


def misspelt(q, k, v, *, casual):
    return _bshd(q, k, v)


def has_its_own_defaults(q, k, v, softcap=0.0, chunk=128, k_scale=None, cu_seqlens_q=()):
    assert (softcap, chunk, k_scale, cu_seqlens_q) == (None, None, 1.0, None)
    return _bshd(q, k, v)
