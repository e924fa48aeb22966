"""flash-attn 3. Written from its source; it has not yet been run against the library."""

from collections.abc import Callable
from functools import partial
from importlib import metadata
from typing import Any

from torch import Tensor

from attncore.backends.libraries.flash_family import window_size

try:
    from flash_attn_3 import flash_attn_interface
except ImportError:
    import flash_attn_interface  # type: ignore[no-redef]


def version() -> str:
    return metadata.version("flash-attn-3")


def prepare_dense(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: bool,
    window: int | None,
    scale: float,
    softcap: float | None,
) -> Callable[[], Tensor]:
    attend = partial(flash_attn_interface.flash_attn_func, q, k, v)
    return _with_options(attend, causal, window, scale, softcap)


def prepare_varlen(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    causal: bool,
    window: int | None,
    scale: float,
    softcap: float | None,
) -> Callable[[], Tensor]:
    attend = partial(
        flash_attn_interface.flash_attn_varlen_func,
        q,
        k,
        v,
        cu_seqlens_q=cu_seqlens_q,
        cu_seqlens_k=cu_seqlens_k,
        max_seqlen_q=max_seqlen_q,
        max_seqlen_k=max_seqlen_k,
    )
    return _with_options(attend, causal, window, scale, softcap)


def prepare_paged(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    page_table: Tensor,
    kv_lens: Tensor,
    causal: bool,
    window: int | None,
    scale: float,
    softcap: float | None,
) -> Callable[[], Tensor]:
    attend = partial(
        flash_attn_interface.flash_attn_with_kvcache,
        q,
        k,
        v,
        cache_seqlens=kv_lens,
        page_table=page_table,
    )
    return _with_options(attend, causal, window, scale, softcap)


def _with_options(
    attend: Callable[..., Any],
    causal: bool,
    window: int | None,
    scale: float,
    softcap: float | None,
) -> Callable[[], Tensor]:
    attend = partial(
        attend,
        causal=causal,
        window_size=window_size(window),
        softmax_scale=scale,
        softcap=softcap or 0.0,
    )

    def call() -> Any:
        result = attend()
        return result[0] if isinstance(result, tuple) else result  # older releases add the LSE

    return call
