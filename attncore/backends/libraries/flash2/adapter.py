"""flash-attn 2. It shares the `flash_attn` folder with version 4, so only its names prove it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import flash_attn
from flash_attn import (
    flash_attn_func,
    flash_attn_qkvpacked_func,
    flash_attn_varlen_func,
    flash_attn_varlen_qkvpacked_func,
    flash_attn_with_kvcache,
)
from torch import Tensor


def version() -> str:
    return str(flash_attn.__version__)


def prepare_dense(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    qkv: Tensor | None,
    causal: bool,
    window_size: tuple[int, int],
    scale: float,
    softcap: float | None,
    dropout: float,
    deterministic: bool,
    lse: bool = False,
) -> Callable[[], Any]:
    if qkv is None:
        attend = partial(flash_attn_func, q, k, v)
    else:
        attend = partial(flash_attn_qkvpacked_func, qkv)
    attend = partial(
        attend,
        causal=causal,
        window_size=window_size,
        softmax_scale=scale,
        softcap=softcap or 0.0,
        dropout_p=dropout,
        deterministic=deterministic,
    )
    return _with_lse(attend) if lse else attend


def prepare_varlen(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    qkv: Tensor | None,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    causal: bool,
    window_size: tuple[int, int],
    scale: float,
    softcap: float | None,
    dropout: float,
    deterministic: bool,
    lse: bool = False,
) -> Callable[[], Any]:
    if qkv is None:
        lengths = (cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k)
        attend = partial(flash_attn_varlen_func, q, k, v, *lengths)
    else:
        attend = partial(flash_attn_varlen_qkvpacked_func, qkv, cu_seqlens_q, max_seqlen_q)
    attend = partial(
        attend,
        causal=causal,
        window_size=window_size,
        softmax_scale=scale,
        softcap=softcap or 0.0,
        dropout_p=dropout,
        deterministic=deterministic,
    )
    return _with_lse(attend) if lse else attend


def prepare_paged(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    page_table: Tensor,
    kv_lens: Tensor,
    causal: bool,
    window_size: tuple[int, int],
    scale: float,
    softcap: float | None,
    lse: bool = False,
) -> Callable[[], Any]:
    if q.ndim == 4:
        attend = partial(flash_attn_with_kvcache, q, k, v, cache_seqlens=kv_lens)
    else:
        lengths = (cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k)
        attend = partial(flash_attn_varlen_func, q, k, v, *lengths)
    attend = partial(
        attend,
        block_table=page_table,
        causal=causal,
        window_size=window_size,
        softmax_scale=scale,
        softcap=softcap or 0.0,
    )
    if lse and q.ndim == 4:
        return partial(attend, return_softmax_lse=True)
    return _with_lse(attend) if lse else attend


def _with_lse(attend: "partial[Any]") -> Callable[[], Any]:
    if attend.keywords.get("dropout_p"):
        raise NotImplementedError("under dropout, it gives the log-sum-exp only with every weight")
    return lambda: attend(return_attn_probs=True)[:2]


@contextmanager
def refusals() -> Iterator[None]:
    """A build may leave features out, such as softcap, and says so only when it is called."""
    try:
        yield
    except RuntimeError as error:
        if "build does not support" not in str(error):
            raise
        raise NotImplementedError(str(error)) from None
