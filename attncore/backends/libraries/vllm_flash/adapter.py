"""vLLM's own build of FlashAttention, driven as its server drives it."""

import math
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
from attncore.backends.libraries.serving import (
    FP8_QUERY,
    LISTS_AS_SLOTS,
    as_token_pages,
    chunks_as_requests,
    descales,
    listed_pages,
)

# Steps of up to so many tokens run in CUDA graphs, for which the server caps version 3's KV splits.
# Version 4 gets no cap, since it would take the number as an order to split that often.
_GRAPH_TOKENS, _GRAPH_SPLITS = 512, 32
# A graph is captured for the model's whole context, and version 4 chooses its splits from that.
_GRAPH_KEYS = 2**17


def version() -> str:
    return metadata.version("vllm")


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
    batch_invariant: bool,
    version: str | None = None,
    lse: bool = False,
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
        num_splits=1 if batch_invariant else 0,
        return_softmax_lse=lse,
        fa_version=_fa_version(version, q, v),
    )
    return Prepared(call, settings={"fa_version": call.keywords["fa_version"]})


def prepare_paged(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    q_fp8: Tensor | None,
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
    batch_invariant: bool,
    version: str | None = None,
    schedule: bool = True,
    server: str = "vllm",
    token_pages: bool = False,
    lse: bool = False,
) -> Prepared:
    """`schedule=False` is for a model with several windows, whose layers share no schedule."""
    if token_pages:
        k, v, page_table = as_token_pages(k, v, page_table)
    fa_version, (_, page_size, kv_heads, dim_v) = _fa_version(version, q, v), v.shape
    if chunk:
        cu_seqlens_q, kv_lens, page_table = chunks_as_requests(
            cu_seqlens_q, kv_lens, page_table, page_size, chunk
        )
    caps_splits = fa_version == 3 and server == "vllm" and len(q) <= _GRAPH_TOKENS
    if server == "sglang":  # it schedules ahead only for plain decodes
        schedule &= len(q) == len(kv_lens) and window_size[0] < 0 and not (mla or chunk)
    step: dict[str, Any] = {
        "cu_seqlens_q": cu_seqlens_q,
        "max_seqlen_q": int(cu_seqlens_q.diff().max()),
        "max_seqlen_k": int(kv_lens.max()),
        "causal": True,
        "window_size": window_size,
        "num_splits": _GRAPH_SPLITS if caps_splits else 0,
    }
    if batch_invariant:  # as under VLLM_BATCH_INVARIANT=1
        step["num_splits"], schedule = 1, False
    if fa_version == 4 and _is_decode_graph(step["max_seqlen_q"], len(kv_lens), len(q)):
        step["max_seqlen_k"] = max(step["max_seqlen_k"], _GRAPH_KEYS)
        more_pages = -(-step["max_seqlen_k"] // page_size) - page_table.shape[1]
        page_table = torch.nn.functional.pad(page_table, (0, more_pages))
    attend = partial(
        flash_attn_varlen_func,
        **step,
        seqused_k=kv_lens,
        block_table=page_table,
        softmax_scale=scale,
        softcap=softcap or 0.0,
        s_aux=sinks_in_dtype,
        return_softmax_lse=lse,
        fa_version=fa_version,
    )
    if mla:  # the latent channels of Q meet V, and Q and K hold only those for positions
        attend = partial(attend, q_v=q[..., :dim_v])
        q, k = q[..., dim_v:], k[..., dim_v:]
    plan = None
    if fa_version == 3 and schedule:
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
    if q_fp8 is None:  # heads of 512, for which the kernel splits Q into two FP8 terms
        return Prepared(partial(attend, q, k, v), settings=settings, precision="fp8")
    if server == "sglang":
        note = "rounds Q to FP8 on every call"
        return Prepared(
            lambda: attend(q.to(k.dtype), k, v), note, settings, replan=plan, precision="fp8"
        )
    return Prepared(partial(attend, q_fp8, k, v), FP8_QUERY, settings, replan=plan, precision="fp8")


def prepare_top_k(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    indices: Tensor,
    top_k_block: int,
    cu_seqlens_q: Tensor,
    page_table: Tensor,
    kv_lens: Tensor,
    scale: float,
    mla: bool,
    lse: bool = False,
) -> Prepared:
    """Each query is a request of its own, whose page table is its list."""
    page_size, dim_v, fa_version = k.shape[1], v.shape[-1], _fa_version(None, q, v)
    piece = math.gcd(top_k_block, page_size)
    table, counts = listed_pages(
        indices, top_k_block, cu_seqlens_q, kv_lens, page_table, page_size, piece
    )
    k, v = (x.view(-1, piece, *x.shape[2:]) for x in (k, v))
    attend = partial(
        flash_attn_varlen_func,
        cu_seqlens_q=torch.arange(len(q) + 1, dtype=torch.int32, device=q.device),
        max_seqlen_q=1,
        max_seqlen_k=table.shape[1] * piece,
        seqused_k=counts,
        block_table=table,
        softmax_scale=scale,
        causal=True,
        return_softmax_lse=lse,
        fa_version=fa_version,
    )
    if mla:
        attend = partial(attend, q_v=q[..., :dim_v])
        q, k = q[..., dim_v:], k[..., dim_v:]
    return Prepared(partial(attend, q, k, v), LISTS_AS_SLOTS, {"fa_version": fa_version})


def _is_decode_graph(most_queries: int, requests: int, tokens: int) -> bool:
    """Whether the server's graph holds attention too: all requests have the same few queries."""
    return most_queries <= 16 and tokens == requests * most_queries and tokens <= _GRAPH_TOKENS


def _fa_version(asked: str | None, q: Tensor, v: Tensor) -> int:
    """Unless one is asked for, the server's choice for a 16-bit cache on this GPU."""
    major, sizes = torch.cuda.get_device_capability()[0], (q.shape[-1], v.shape[-1])
    suits_4 = major == 10 and (max(sizes) <= 128 or sizes == (256, 256))
    chosen = int(asked) if asked else 3 if major == 9 else 4 if suits_4 else 2
    if not is_fa_version_supported(chosen):
        raise NotImplementedError(f"this build of vLLM lacks FlashAttention {chosen}")
    return chosen
