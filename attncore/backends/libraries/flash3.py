"""flash-attn 3. Written from its source; it has not yet been run against the library."""

from collections.abc import Callable
from functools import partial
from importlib import metadata
from typing import Any

from torch import Tensor

from attncore.backends.libraries.prepared import Prepared
from attncore.backends.libraries.serving import descales

try:
    from flash_attn_3 import flash_attn_interface
except ImportError:
    import flash_attn_interface  # type: ignore[no-redef]


def version() -> str:
    return metadata.version("flash-attn-3")


def prepare_unpaged(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    causal: bool,
    window_size: tuple[int, int],
    chunk: int | None,
    scale: float,
    softcap: float | None,
    deterministic: bool,
) -> Callable[[], Tensor]:
    if q.ndim == 4:
        attend = partial(flash_attn_interface.flash_attn_func, q, k, v)
    else:
        lengths = (cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k)
        attend = partial(flash_attn_interface.flash_attn_varlen_func, q, k, v, *lengths)
    attend = partial(
        attend,
        causal=causal,
        window_size=window_size,
        attention_chunk=chunk or 0,
        softmax_scale=scale,
        softcap=softcap or 0.0,
        deterministic=deterministic,
    )
    return lambda: _output(attend())


def prepare_paged(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    cu_seqlens_q: Tensor,
    max_seqlen_q: int,
    page_table: Tensor,
    kv_lens: Tensor,
    window_size: tuple[int, int],
    chunk: int | None,
    scale: float,
    softcap: float | None,
    k_scale: float,
    v_scale: float,
    mla: bool,
) -> Prepared:
    attend = partial(
        flash_attn_interface.flash_attn_with_kvcache,
        cu_seqlens_q=cu_seqlens_q,
        max_seqlen_q=max_seqlen_q,
        cache_seqlens=kv_lens,
        page_table=page_table,
        causal=True,
        window_size=window_size,
        attention_chunk=chunk or 0,
        softmax_scale=scale,
        softcap=softcap or 0.0,
    )
    if mla:
        latent = v.shape[-1]
        attend = partial(attend, qv=q[..., :latent])
        q, k = q[..., latent:], k[..., latent:]
    if k.dtype == q.dtype:
        return Prepared(lambda: _output(attend(q, k, v)))
    requests = len(kv_lens)
    scales = {
        "k_descale": descales(k_scale, requests, k),
        "v_descale": descales(v_scale, requests, v),
    }
    return Prepared(
        lambda: _output(attend(q.to(k.dtype), k, v, **scales)),
        "rounds Q to FP8 on every call",
        precision="fp8",
    )


def _output(result: Any) -> Any:
    return result[0] if isinstance(result, tuple) else result  # older releases add the LSE
