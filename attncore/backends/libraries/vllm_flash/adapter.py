"""vLLM's own build of FlashAttention, driven as its server drives it."""

from functools import partial
from importlib import metadata
from typing import Any

import torch
from torch import Tensor
from vllm.vllm_flash_attn import (
    flash_attn_varlen_func,
    get_scheduler_metadata,
    is_fa_version_supported,
)

from attncore.backends.libraries.prepared import Prepared
from attncore.backends.libraries.serving import chunks_as_requests, descales

# Steps of up to so many tokens run in CUDA graphs, for which the server caps the KV splits.
_GRAPH_TOKENS, _GRAPH_SPLITS = 512, 32


def version() -> str:
    return f"{metadata.version('vllm')} (FlashAttention {_fa_version()})"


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
    window_size: tuple[int, int],
    scale: float,
    softcap: float | None,
    sinks_in_dtype: Tensor | None,
) -> Prepared:
    call = partial(
        flash_attn_varlen_func,
        q,
        k,
        v,
        cu_seqlens_q=cu_seqlens_q,
        cu_seqlens_k=cu_seqlens_k,
        max_seqlen_q=max_seqlen_q,
        max_seqlen_k=max_seqlen_k,
        causal=causal,
        window_size=window_size,
        softmax_scale=scale,
        softcap=softcap or 0.0,
        s_aux=sinks_in_dtype,
        fa_version=_fa_version(q.shape[-1]),
    )
    return Prepared(call, settings={"fa_version": call.keywords["fa_version"]})


def prepare_paged(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    cu_seqlens_q: Tensor,
    page_table: Tensor,
    kv_lens: Tensor,
    window_size: tuple[int, int],
    chunk: int | None,
    scale: float,
    softcap: float | None,
    sinks_in_dtype: Tensor | None,
    k_scale: float,
    v_scale: float,
    mla: bool,
) -> Prepared:
    fa_version, (_, page_size, kv_heads, dim_v) = _fa_version(q.shape[-1]), v.shape
    if chunk:
        cu_seqlens_q, kv_lens, page_table = chunks_as_requests(
            cu_seqlens_q, kv_lens, page_table, page_size, chunk
        )
    step: dict[str, Any] = {
        "cu_seqlens_q": cu_seqlens_q,
        "max_seqlen_q": int(cu_seqlens_q.diff().max()),
        "max_seqlen_k": int(kv_lens.max()),
        "causal": True,
        "window_size": window_size,
        "num_splits": _GRAPH_SPLITS if fa_version == 3 and len(q) <= _GRAPH_TOKENS else 0,
    }
    attend = partial(
        flash_attn_varlen_func,
        **step,
        seqused_k=kv_lens,
        block_table=page_table,
        softmax_scale=scale,
        softcap=softcap or 0.0,
        s_aux=sinks_in_dtype,
        fa_version=fa_version,
    )
    if mla:  # the latent channels of Q meet V, and Q and K hold only those for positions
        attend = partial(attend, q_v=q[..., :dim_v])
        q, k = q[..., dim_v:], k[..., dim_v:]
    plan = None
    if fa_version == 3:
        plan = partial(
            get_scheduler_metadata,
            **step,
            batch_size=len(kv_lens),
            num_heads_q=q.shape[1],
            num_heads_kv=kv_heads,
            headdim=q.shape[2],
            headdim_v=dim_v,
            cache_seqlens=kv_lens,
            qkv_dtype=k.dtype,
            page_size=page_size,
            has_softcap=bool(softcap),
        )
        attend = partial(attend, scheduler_metadata=plan())
    settings = {"fa_version": fa_version, "num_splits": step["num_splits"]}
    if k.dtype == q.dtype:
        return Prepared(partial(attend, q, k, v), settings=settings, replan=plan)
    scales = {"q_descale": 1.0, "k_descale": k_scale, "v_descale": v_scale}
    attend = partial(attend, **{name: descales(x, len(kv_lens), k) for name, x in scales.items()})
    note = "rounds Q to FP8 on every call"
    return Prepared(
        lambda: attend(q.to(k.dtype), k, v), note, settings, replan=plan, precision="fp8"
    )


def _fa_version(head_dim: int = 128) -> int:
    """The server's choice for this GPU."""
    major = torch.cuda.get_device_capability()[0]
    preferred = 3 if major == 9 else 4 if major == 10 and head_dim <= 128 else 2
    chosen = preferred if is_fa_version_supported(preferred) else 2
    if not is_fa_version_supported(chosen) or (major == 9 and chosen != 3):
        raise NotImplementedError(f"this build of vLLM lacks FlashAttention {preferred}")
    return chosen
