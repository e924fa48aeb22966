"""The public functions, and the short way from their arguments to a launch."""

from typing import Any

import torch
from torch import Tensor

from attncore.kernels.arguments import LOG2_E, gpu_of, refuse_gradients
from attncore.kernels.fallback import try_gluon
from attncore.kernels.paged.call import LATENT_DIM, TENSORS, Call, check
from attncore.kernels.paged.launch import Launches
from attncore.kernels.paged.operands import Options, Scales, Tensors

_MAX_SHAPES = 4096
_launches: dict[tuple[Any, ...], Launches] = {}


def paged_decode(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    page_table: Tensor,
    kv_lens: Tensor,
    *,
    scale: float | None = None,
    window: int | None = None,
    softcap: float | None = None,
    sinks: Tensor | None = None,
    k_scale: float = 1.0,
    v_scale: float = 1.0,
    out: Tensor | None = None,
    return_lse: bool = False,
    batch_invariant: bool = False,
    append: tuple[Tensor, Tensor, Tensor] | None = None,
) -> Any:
    """Attention of one query for each request over a paged KV cache.

    q is [batch, heads, dim], as is the result. The caches are [pages, page_size, KV heads, dim],
    with any strides but the last, in q's dtype or in float8_e4m3fn. `k_scale` and `v_scale`
    multiply their values. Request b has `kv_lens[b]` keys, in the pages that `page_table[b]` lists;
    both are int32. A request with no keys gives zeros.

    `scale` is 1/sqrt(dim) by default; it and `k_scale` must be above 0. With `window`, a query sees
    only the last so many keys. With `softcap`, scores become softcap · tanh(score / softcap).
    `sinks` is a logit for each query head, which joins the softmax's denominator.

    The result is written to `out`, if that is given: a contiguous tensor like q, apart from it.
    With `return_lse` the result is `(out, lse)`. The log-sum-exp is fp32 [heads, batch], is a
    natural logarithm and includes the sink; with no keys and no sink it is -inf.

    With `batch_invariant`, a request's result has the same bits whatever the rest of its batch is,
    here and in `paged_attention`. That takes more time and memory: see docs/kernels.md.

    `append` is `(k, v, slots)`: [batch, KV heads, dim] twice, and int64 [batch]. They are each
    request's last key and value, which `kv_lens` counts and no other request sees. The same kernel
    first writes them to a 16-bit cache, at `page * page_size + offset`, unless a slot is negative.

    Nothing is read on the host, so a CUDA graph can be replayed with new lengths and pages.
    """
    tensors = (q, k_cache, v_cache, page_table, kv_lens, None, sinks, None)
    new_k, new_v, places = append or (None, None, None)
    call = Call(*tensors, new_k, new_v, places, window=window)
    scales = _scales(q, scale, softcap, k_scale, v_scale)
    return _run(call, scales, _output(q, None, out), return_lse, batch_invariant)


def paged_attention(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    page_table: Tensor,
    kv_lens: Tensor,
    cu_seqlens_q: Tensor,
    *,
    max_seqlen_q: int | None = None,
    scale: float | None = None,
    window: int | None = None,
    softcap: float | None = None,
    sinks: Tensor | None = None,
    k_scale: float = 1.0,
    v_scale: float = 1.0,
    out: Tensor | None = None,
    return_lse: bool = False,
    batch_invariant: bool = False,
) -> Any:
    """Causal attention of any number of queries for each request over a paged KV cache.

    q is [tokens, heads, dim], as is the result. Request b has the queries from `cu_seqlens_q[b]` to
    `cu_seqlens_q[b + 1]`, which is int32 [batch + 1]; rows after the last request's are left
    unwritten. Its `kv_lens[b]` keys include those of its queries, and its last query sees them all.
    A query that sees no key gives zeros. The other arguments are those of `paged_decode`.

    `max_seqlen_q`, the most queries that a request has, only chooses the kernels: the result is
    right whatever it is. A CUDA graph can be replayed with new offsets too.
    """
    scales = _scales(q, scale, softcap, k_scale, v_scale)
    tensors = (q, k_cache, v_cache, page_table, kv_lens, cu_seqlens_q, sinks)
    most_queries = q.shape[0] if max_seqlen_q is None else max_seqlen_q
    call = Call(*tensors, most_queries=most_queries, window=window)
    return _run(call, scales, _output(q, None, out), return_lse, batch_invariant)


def paged_mla(
    q: Tensor,
    cache: Tensor,
    page_table: Tensor,
    kv_lens: Tensor,
    *,
    scale: float,
    indices: Tensor | None = None,
    out: Tensor | None = None,
    return_lse: bool = False,
    batch_invariant: bool = False,
) -> Any:
    """DeepSeek's latent attention, of one query for each request over a paged cache.

    q is [batch, heads, 576], and the cache is [pages, page_size, 576] in q's dtype, with or without
    an axis of one head before the last. The first 512 channels of a key are also its value, so the
    result is [batch, heads, 512]. `scale` has no default, since a model's is not 1/sqrt(576).

    `indices` is int32 [batch, top_k]: the keys that each query sees, as positions in its request.
    One that is negative, or is not below the request's length, is skipped. For several queries of
    one request, repeat its row of `page_table`. The other arguments are those of `paged_decode`.
    """
    cache = cache.unsqueeze(2) if cache.ndim == 3 else cache
    call = Call(q, cache, cache, page_table, kv_lens, lists=indices, is_latent=True)
    scales = _scales(q, scale, None, 1.0, 1.0)
    return _run(call, scales, _output(q, LATENT_DIM, out), return_lse, batch_invariant)


def forget_shapes() -> None:
    """The next call of each shape goes through Triton's dispatch, and so its hooks, again."""
    _launches.clear()


def _output(q: Tensor, dim: int | None, out: Tensor | None) -> Tensor:
    """`dim` is None where it is that of q."""
    shape = q.shape if dim is None else (*q.shape[:-1], dim)
    if out is None:
        return q.new_empty(shape)
    if (out.shape, out.dtype, out.device) != (shape, q.dtype, q.device) or not out.is_contiguous():
        raise ValueError(f"out must be a contiguous {q.dtype} {list(shape)} on {q.device}")
    return out


def _scales(
    q: Tensor, scale: float | None, softcap: float | None, k_scale: float, v_scale: float
) -> Scales:
    if softcap is not None and not softcap > 0:
        raise ValueError(f"softcap must be None or above 0, not {softcap}")
    if isinstance(k_scale, Tensor) or isinstance(v_scale, Tensor):
        raise ValueError(
            "k_scale and v_scale must be floats, since reading a tensor would wait for the GPU"
        )
    scale = (q.shape[-1] or 1) ** -0.5 if scale is None else scale
    if not (scale > 0 and k_scale > 0):  # the kernels take a row's maximum before they scale it
        raise ValueError(f"scale and k_scale must be above 0, not {scale} and {k_scale}")
    return float(LOG2_E * scale * k_scale), float(softcap or 0), float(v_scale)


def _run(call: Call, scales: Scales, out: Tensor, return_lse: bool, batch_invariant: bool) -> Any:
    q, k, v, _, lens = call[:5]
    refuse_gradients(q, k, v)
    lse = q.new_empty(q.shape[1::-1], dtype=torch.float32) if return_lse else None
    given: tuple[Any, ...] = call[:TENSORS]
    tensors = [lens if x is None else x for x in (*given, out, lse)]
    addresses = [x.data_ptr() for x in tensors]
    # Everything that the checks, and Triton's choice of a binary, depend on.
    key = (
        *(*call[TENSORS:], scales[1] > 0, return_lse, batch_invariant),
        *[x if x is None else (x.shape, x.stride(), x.dtype, x.get_device()) for x in given],
        *[address & 15 for address in addresses],
    )
    if (launches := _launches.get(key)) is None:
        check(call)
        if len(_launches) >= _MAX_SHAPES:
            forget_shapes()
        options = Options(
            most_queries=None if call.starts is None else max(call.most_queries or 1, 1),
            window=call.window,
            capped=scales[1] > 0,
            sinks=call.sinks is not None,
            listed=call.lists is not None,
            appends=call.places is not None,
            lse=return_lse,
            batch_invariant=batch_invariant,
        )
        if q.numel() and lens.numel():
            _launches[key] = _first_launch(Tensors(*tensors), options, scales, call.is_latent)
    elif launches.compiled and torch._C._cuda_getDevice() == launches.device_index:
        launches.repeat(out, addresses, scales)
    else:
        with torch.cuda.device(launches.device_index):
            launches.launch(Tensors(*tensors), scales)
    return (out, lse) if return_lse else out


def _first_launch(tensors: Tensors, options: Options, scales: Scales, is_latent: bool) -> Launches:
    gpu = gpu_of(tensors.q.device)

    def launch(allow_gluon: bool) -> Launches:
        launches = Launches(tensors, gpu, options, allow_gluon)
        launches.launch(tensors, scales)
        return launches

    with torch.cuda.device(tensors.q.get_device()):
        if gpu.major == 9 and (is_latent or options.most_queries):
            function = "paged_mla" if is_latent else "paged_attention"
            if launched := try_gluon(function, lambda: launch(allow_gluon=True)):
                return launched
        return launch(allow_gluon=False)
