"""One honest kernel for every workload and feature, and versions of it with one fault each."""

import functools
import math

import torch

from tests.cases import brute

_video_mask = functools.cache(brute.video_mask)


def _requests(q, k, v, o):
    """Each request's Q, K and V, as [tokens, heads, dim] in fp32."""
    packed = o["cu_seqlens_q"] is not None
    queries = q.float().split(o["cu_seqlens_q"].diff().tolist()) if packed else q.float()
    if o["page_table"] is None and not packed:
        keys, values = k.float(), v.float()
    elif o["page_table"] is None:
        keys, values = (x.float().split(o["cu_seqlens_k"].diff().tolist()) for x in (k, v))
    else:
        pages = list(zip(o["page_table"], o["kv_lens"], strict=True))
        keys = [k.float()[own].flatten(0, 1)[:n] * o["k_scale"] for own, n in pages]
        values = [v.float()[own].flatten(0, 1)[:n] * o["v_scale"] for own, n in pages]
    return list(zip(queries, keys, values, strict=True))


def _seen(queries, keys, heads, o, device):
    if o["canvas"]:
        windows = o["head_windows"] or [o["tile_window"]] * heads
        masks = [_video_mask(o["canvas"], o["tile"], window, keys) for window in windows]
        return torch.stack([torch.from_numpy(mask) for mask in masks]).to(device)
    position = torch.arange(queries, device=device)[:, None] + o["align"] * (keys - queries)
    key = torch.arange(keys, device=device)
    seen = (key <= position) | (not o["causal"] and o["page_table"] is None)
    if o["window"]:
        seen = seen & ((key - position).abs() < o["window"])
    if o["chunk"]:
        seen = seen & (o["chunk_of"](key, keys, queries) == o["chunk_of"](position, keys, queries))
    return seen


def kernel(precision=None, **faults):
    """Each fault replaces an option, with a value or with a function of all the options."""

    def attention(
        q,
        k,
        v,
        *,
        causal,
        scale,
        window,
        chunk,
        sinks,
        cu_seqlens_q=None,
        cu_seqlens_k=None,
        page_table=None,
        kv_lens,
        k_scale,
        v_scale,
        canvas,
        tile,
        tile_window=None,
        head_windows,
        deterministic,
    ):
        given = dict(locals()) | {"align": 1, "round": lambda name, x: x, "finish": lambda x: x}
        given["chunk_of"] = lambda position, keys, queries: position // chunk
        given["mix"] = None
        o = given | {name: fault(given) for name, fault in faults.items()}
        outputs = []
        for one_q, one_k, one_v in _requests(o["q"], o["k"], o["v"], o):
            group = one_q.shape[1] // one_k.shape[1]
            one_q, one_k, one_v = map(o["round"], "qkv", (one_q, one_k, one_v))
            one_k, one_v = (x.repeat_interleave(group, 1) for x in (one_k, one_v))
            scores = torch.einsum("qhd,khd->hqk", one_q, one_k) * o["scale"]
            seen = _seen(len(one_q), len(one_k), one_q.shape[1], o, q.device)
            if o["mix"]:
                scores = scores.masked_fill(~seen, -1e30)
                mixed = o["mix"](scores, one_v.transpose(0, 1), q.dtype) * seen.any(-1)[..., None]
                outputs.append(mixed.transpose(0, 1))
                continue
            sink = one_q.new_full(one_q.shape[1:2], -1e30) if o["sinks"] is None else o["sinks"]
            sink = sink[:, None, None].expand(-1, len(one_q), 1)
            scores = torch.cat([scores.masked_fill(~seen, -math.inf), sink], dim=-1)
            weights = (scores - scores.amax(-1, keepdim=True)).exp()
            p = o["round"]("p", weights[..., :-1]) / weights.sum(-1, keepdim=True)
            outputs.append(torch.einsum("hqk,khd->qhd", p, one_v))
        out = torch.stack(outputs) if q.ndim == 4 else torch.cat(outputs)
        return o["finish"](out).to(q.dtype)

    attention.precision = precision
    return attention


def _with_gradient_times(x, factor):
    return x.detach() + factor * (x - x.detach())


honest = kernel()

top_left = kernel(align=lambda o: 0)
newest_key_missing = kernel(kv_lens=lambda o: (o["kv_lens"] - 1).clamp(min=1))
lengths_reversed = kernel(kv_lens=lambda o: o["kv_lens"].flip(0))
keys_cut_like_queries = kernel(cu_seqlens_k=lambda o: o["cu_seqlens_q"])
k_scale_ignored = kernel(k_scale=lambda o: 1)
v_scale_ignored = kernel(v_scale=lambda o: 1)
scales_swapped = kernel(k_scale=lambda o: o["v_scale"], v_scale=lambda o: o["k_scale"])
scale_of_v = kernel(scale=lambda o: o["v"].shape[-1] ** -0.5)
v_is_the_end_of_k = kernel(v=lambda o: o["k"][..., -o["v"].shape[-1] :])
positions_ignored = kernel(q=lambda o: o["q"][..., :32], k=lambda o: o["v"])
sinks_ignored = kernel(sinks=lambda o: None)
sinks_scaled = kernel(sinks=lambda o: o["sinks"] * o["scale"])
sinks_reversed = kernel(sinks=lambda o: o["sinks"].flip(0))
sink_in_every_split = kernel(sinks=lambda o: o["sinks"] + math.log(2))
sinks_without_gradient = kernel(sinks=lambda o: o["sinks"].detach())
sinks_gradient_in_base_2 = kernel(sinks=lambda o: _with_gradient_times(o["sinks"], math.log(2)))
sinks_gradient_of_one_head_off = kernel(
    sinks=lambda o: _with_gradient_times(o["sinks"], o["sinks"].new_tensor([1, 1, 1.25, 1]))
)
window_one_sided = kernel(causal=lambda o: True)
window_one_too_wide = kernel(window=lambda o: o["window"] + 1)
chunk_ignored = kernel(chunk=lambda o: None)
chunk_as_window = kernel(chunk=lambda o: None, window=lambda o: o["chunk"])
chunks_from_the_first_query = kernel(
    chunk_of=lambda o: lambda position, keys, queries: (position - keys + queries) // o["chunk"]
)
first_window_for_all = kernel(head_windows=lambda o: o["head_windows"][:1] * o["q"].shape[-2])
windows_in_blocks = kernel(head_windows=lambda o: sorted(o["head_windows"]))
tiles_all_whole = kernel(canvas=lambda o: (o["canvas"][0], o["canvas"][1], o["canvas"][2] + 1))
racy = kernel(finish=lambda o: lambda out: out * (1 + 2e-4 * torch.randn_like(out)))


def _to_fp8(name, x):
    top = x.abs().amax().clamp(min=1e-6) / 448
    return (x / top).to(torch.float8_e4m3fn).float() * top if x.numel() else x


def _to_int8(name, x):
    step = x.abs().amax().clamp(min=1e-6) / 127
    return x if name == "p" else (x / step).round() * step


def _only_q_and_p(name, x):
    return x.to(torch.float8_e4m3fn).float() if name in "qp" else x


def _in_fp32(total, weights, values):
    return total + weights @ values


def _in_bf16(total, weights, values):
    return _in_fp32(total, weights, values).bfloat16().float()


def _to_14_bits(total, weights, values):
    """Each product is rounded to the sum's last place, so it is lost on a large sum."""
    place = torch.ldexp(torch.ones_like(total), total.frexp().exponent - 14)
    products = weights[..., None] * values[:, None]
    return total + (products / place[..., None, :]).round().sum(-2) * place


def _summing(add):
    """FP8 weights and values, whose products are added up in blocks of 32 keys."""

    def mix(scores, v, dtype):
        weights = (scores - scores.amax(-1, keepdim=True)).exp()
        rounded = (256 * weights).to(torch.float8_e4m3fn).float() / 256
        total = scores.new_zeros(*scores.shape[:-1], v.shape[-1])
        for some, values in zip(rounded.split(32, -1), v.split(32, -2), strict=True):
            total = add(total, some, values)
        return total / weights.sum(-1, keepdim=True)

    return kernel("fp8", round=lambda o: _only_q_and_p, mix=lambda o: mix)


fp8_summed_in_fp32 = _summing(_in_fp32)
fp8_summed_in_bf16 = _summing(_in_bf16)
fp8_summed_to_14_bits = _summing(_to_14_bits)
in_fp8 = kernel("fp8", round=lambda o: _to_fp8)
in_int8 = kernel("int8", round=lambda o: _to_int8)
on_an_fp8_cache = kernel("fp8", round=lambda o: _only_q_and_p)
on_an_fp8_cache_with_wrong_scale = kernel(
    "fp8", round=lambda o: _only_q_and_p, scale=lambda o: 1.06 * o["scale"]
)
with_q_cast_to_fp8 = kernel(
    "fp8", round=lambda o: lambda name, x: _only_q_and_p(name, x) if name == "q" else x
)
undeclared_fp8 = kernel(round=lambda o: _to_fp8)
fp8_declared_as_int8 = kernel("int8", round=lambda o: _to_fp8)
fp8_with_wrong_scale = kernel("fp8", round=lambda o: _to_fp8, scale=lambda o: 1.06 * o["scale"])
fp8_with_wide_window = kernel("fp8", round=lambda o: _to_fp8, window=lambda o: o["window"] + 1)
fp8_without_sinks = kernel("fp8", round=lambda o: _to_fp8, sinks=lambda o: None)
fp8_in_e5m2 = kernel("fp8", round=lambda o: lambda name, x: x.to(torch.float8_e5m2).float())
int8_with_one_bad_row = kernel(
    "int8",
    round=lambda o: _to_int8,
    finish=lambda o: lambda out: out.index_copy(1, out.new_tensor([9]).long(), out[:, 8:9]),
)
