"""The tensors and sizes that a caller gives, and what is asked of them."""

from typing import NamedTuple

import torch
from torch import Tensor

from attncore.kernels.arguments import check_qkv, require

LATENT_DIM, _ROPE_DIM = 512, 64
TENSORS = 11  # that a `Call` begins with


class Call(NamedTuple):
    """Its tensors come first, in the order of `operands.Tensors`."""

    q: Tensor
    k: Tensor
    v: Tensor
    table: Tensor
    lens: Tensor
    starts: Tensor | None = None
    sinks: Tensor | None = None
    lists: Tensor | None = None
    new_k: Tensor | None = None
    new_v: Tensor | None = None
    places: Tensor | None = None
    most_queries: int | None = None
    window: int | None = None
    is_latent: bool = False


def check(call: Call) -> None:
    q, k, v, table, lens, starts, sinks, lists, *_, most_queries, window, is_latent = call
    first_axis = "batch" if starts is None else "tokens"
    require(q.ndim == 3, f"q must be [{first_axis}, heads, dim], not {list(q.shape)}")
    if is_latent:
        dim = LATENT_DIM + _ROPE_DIM
        wanted = f"cache must be [pages, page_size, {dim}], not {list(k.shape)}"
        require(k.shape[2:] == (1, dim), wanted)
        check_qkv(q, k, v, (dim,))
    else:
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
    if lists is not None:
        _check_indices("indices", lists, q, batch, ", top_k")
        require(lists.shape[1], "indices must list at least one key for each query")
    if call.places is not None:
        _check_appended(call)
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


def _check_appended(call: Call) -> None:
    q, k = call.q, call.k
    assert call.new_k is not None and call.new_v is not None and call.places is not None
    require(k.dtype == q.dtype, "append needs a cache in q's dtype")
    check_qkv(q, call.new_k, call.new_v)
    shape = [len(q), *k.shape[2:]]
    found = list(call.new_k.shape)
    require(found == shape, f"append's keys and values must be {shape}, not {found}")
    _check_indices("append's slots", call.places, q, len(q), dtype=torch.int64)


def _check_indices(
    name: str,
    x: Tensor,
    q: Tensor,
    length: int,
    other_axis: str = "",
    dtype: torch.dtype = torch.int32,
) -> None:
    wanted = f"{str(dtype).removeprefix('torch.')} [{length}{other_axis}]"
    require(
        (x.ndim, x.shape[:1], x.dtype) == (2 if other_axis else 1, (length,), dtype),
        f"{name} must be {wanted}, not {x.dtype} {list(x.shape)}",
    )
    require(x.device == q.device, f"{name} is on {x.device}, but q is on {q.device}")
    require(x.shape[-1] <= 1 or x.stride(-1) == 1, f"{name}'s last axis must be contiguous")
