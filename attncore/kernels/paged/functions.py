"""`paged_decode` and `paged_attention`: their arguments."""

from typing import Any

import torch
from torch import Tensor

from attncore.kernels.arguments import LOG2_E, check_qkv, gpu_of, refuse_gradients, require
from attncore.kernels.fallback import try_gluon
from attncore.kernels.paged.launch import Launches, Options, Scales, Tensors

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
) -> Tensor:
    """Attention of one query for each request over a paged KV cache.

    q is [batch, heads, dim], as is the result. The caches are [pages, page_size, KV heads, dim],
    with any strides but the last, in q's dtype or in float8_e4m3fn. `k_scale` and `v_scale`
    multiply their values. Request b has `kv_lens[b]` keys, in the pages that `page_table[b]` lists;
    both are int32. A request with no keys gives zeros.

    `scale` is 1/sqrt(dim) by default; it and `k_scale` must be above 0. With `window`, a query sees
    only the last so many keys. With `softcap`, scores become softcap · tanh(score / softcap).
    `sinks` is a logit for each query head, which joins the softmax's denominator.

    The result is written to `out`, if that is given: a contiguous tensor like q, apart from it.

    Nothing is read on the host, so a CUDA graph can be replayed with new lengths and pages.
    """
    tensors = (q, k_cache, v_cache, page_table, kv_lens)
    scales = _scales(q, scale, softcap, k_scale, v_scale)
    return _run(tensors, None, sinks, None, window, scales, _output(q, out))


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
) -> Tensor:
    """Causal attention of any number of queries for each request over a paged KV cache.

    q is [tokens, heads, dim], as is the result. Request b has the queries from `cu_seqlens_q[b]` to
    `cu_seqlens_q[b + 1]`, which is int32 [batch + 1]; rows after the last request's are left
    unwritten. Its `kv_lens[b]` keys include those of its queries, and its last query sees them all.
    A query that sees no key gives zeros. The other arguments are those of `paged_decode`.

    `max_seqlen_q`, the most queries that a request has, only chooses the kernels: the result is
    right whatever it is. A CUDA graph can be replayed with new offsets too.
    """
    scales = _scales(q, scale, softcap, k_scale, v_scale)
    tensors = (q, k_cache, v_cache, page_table, kv_lens)
    most_queries = q.shape[0] if max_seqlen_q is None else max_seqlen_q
    return _run(tensors, cu_seqlens_q, sinks, most_queries, window, scales, _output(q, out))


def _output(q: Tensor, out: Tensor | None) -> Tensor:
    if out is None:
        return torch.empty_like(q, memory_format=torch.contiguous_format)
    is_like_q = (out.shape, out.dtype, out.device) == (q.shape, q.dtype, q.device)
    if not (is_like_q and out.is_contiguous()):
        raise ValueError(f"out must be a contiguous {q.dtype} {list(q.shape)} on {q.device}")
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


def _run(
    given: Tensors,
    starts: Tensor | None,
    sinks: Tensor | None,
    most_queries: int | None,
    window: int | None,
    scales: Scales,
    out: Tensor,
) -> Tensor:
    q, lens = given[0], given[4]
    refuse_gradients(q, given[1], given[2])
    optional = [x for x in (starts, sinks) if x is not None]
    tensors = (*given, lens if starts is None else starts, lens if sinks is None else sinks, out)
    addresses = [x.data_ptr() for x in tensors]
    # Everything that the checks, and Triton's choice of a binary, depend on.
    key = (
        *(window, most_queries, scales[1] > 0),
        *[(x.shape, x.stride(), x.dtype, x.get_device()) for x in (*given, *optional)],
        *[address & 15 for address in addresses],
    )
    if (launches := _launches.get(key)) is None:
        _check(given, starts, sinks, most_queries, window)
        if not q.numel() or not lens.numel():
            return out
        if len(_launches) >= _MAX_SHAPES:
            _launches.clear()
        most = None if starts is None else max(most_queries or 1, 1)
        options = Options(most, window, capped=scales[1] > 0, sinks=sinks is not None)
        _launches[key] = _first_launch(tensors, options, scales)
    elif launches.compiled and torch._C._cuda_getDevice() == launches.device_index:
        launches.repeat(out, addresses, scales)
    else:
        with torch.cuda.device(launches.device_index):
            launches.launch(tensors, scales)
    return out


def _first_launch(tensors: Tensors, options: Options, scales: Scales) -> Launches:
    gpu = gpu_of(tensors[0].device)

    def launch(allow_gluon: bool) -> Launches:
        launches = Launches(tensors, gpu, options, allow_gluon)
        launches.launch(tensors, scales)
        return launches

    with torch.cuda.device(tensors[0].get_device()):
        if options.most_queries and gpu.major == 9:
            launched = try_gluon("paged_attention", lambda: launch(allow_gluon=True))
            if launched:
                return launched
        return launch(allow_gluon=False)


def _check(
    given: Tensors,
    starts: Tensor | None,
    sinks: Tensor | None,
    most_queries: object,
    window: object,
) -> None:
    q, k, v, table, lens = given
    first_axis = "batch" if starts is None else "tokens"
    require(q.ndim == 3, f"q must be [{first_axis}, heads, dim], not {list(q.shape)}")
    require(k.ndim == 4, f"k_cache must be [pages, page_size, heads, dim], not {list(k.shape)}")
    check_qkv(q, k, v, allows_fp8=True)
    require(k.shape[1], "the page size must be at least 1")
    batch = len(q) if starts is None else lens.numel()
    _check_indices("page_table", table, q, batch, ", pages")
    _check_indices("kv_lens", lens, q, batch)
    require(table.shape[1] * k.shape[1] < 2**30, "a request may have fewer than 2^30 keys")
    if starts is not None:
        _check_indices("cu_seqlens_q", starts, q, batch + 1)
        is_count = isinstance(most_queries, int) and most_queries >= 0
        require(is_count, f"max_seqlen_q must be None or a number of queries, not {most_queries!r}")
    if sinks is not None:
        is_list = (
            sinks.shape == q.shape[1:2] and sinks.is_floating_point() and sinks.is_contiguous()
        )
        require(
            is_list,
            f"sinks must be {q.shape[1]} contiguous floats, not {sinks.dtype} {list(sinks.shape)}",
        )
        require(sinks.device == q.device, f"sinks is on {sinks.device}, but q is on {q.device}")
    valid_window = window is None or (isinstance(window, int) and 0 < window < 2**30)
    require(valid_window, f"window must be None or a number of keys above 0, not {window!r}")


def _check_indices(name: str, x: Tensor, q: Tensor, length: int, other_axis: str = "") -> None:
    require(
        (x.ndim, x.shape[:1], x.dtype) == (2 if other_axis else 1, (length,), torch.int32),
        f"{name} must be int32 [{length}{other_axis}], not {x.dtype} {list(x.shape)}",
    )
    require(x.device == q.device, f"{name} is on {x.device}, but q is on {q.device}")
    require(x.shape[-1] <= 1 or x.stride(-1) == 1, f"{name}'s last axis must be contiguous")
