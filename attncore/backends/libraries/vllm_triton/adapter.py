"""vLLM's Triton kernels, driven as its server drives them."""

from dataclasses import replace
from functools import partial
from importlib import metadata
from unittest import mock

import torch
import triton
from torch import Tensor
from vllm.v1.attention.ops.triton_decode_attention import decode_attention_fwd
from vllm.v1.attention.ops.triton_unified_attention import unified_attention
from vllm.v1.kv_cache_interface import KVQuantMode

from attncore.backends.libraries.prepared import Prepared
from attncore.backends.libraries.serving import FP8_QUERY, descales

# The server splits the keys into segments when there would be fewer programs than this.
_FEWEST_PROGRAMS, _SEGMENTS, _MOST_SPLIT_QUERIES = 128, 16, 8


def version() -> str:
    return f"{metadata.version('vllm')} (Triton {triton.__version__})"


def prepare_paged(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    q_fp8: Tensor | None,
    cu_seqlens_q: Tensor,
    max_seqlen_q: int,
    page_table: Tensor,
    kv_lens: Tensor,
    max_seqlen_k: int,
    window_size: tuple[int, int],
    chunk: int | None,
    scale: float,
    softcap: float | None,
    sinks: Tensor | None,
    k_scale: float,
    v_scale: float,
    batch_invariant: bool,
) -> Prepared:
    in_fp8, most_requests = k.dtype != q.dtype, _FEWEST_PROGRAMS // k.shape[2]
    segments = (most_requests * min(max_seqlen_q, _MOST_SPLIT_QUERIES), q.shape[1], _SEGMENTS)
    floats = partial(torch.empty, device=q.device)
    attend = partial(
        unified_attention,
        k=k,
        v=v,
        cu_seqlens_q=cu_seqlens_q,
        max_seqlen_q=max_seqlen_q,
        seqused_k=kv_lens,
        max_seqlen_k=max_seqlen_k,
        block_table=page_table,
        causal=True,
        window_size=(chunk - 1, 0) if chunk else window_size,
        chunk_lookback=0 if chunk else -1,
        softmax_scale=scale,
        softcap=softcap or 0.0,
        sinks=sinks,
        kv_quant_mode=KVQuantMode.FP8_PER_TENSOR if in_fp8 else KVQuantMode.NONE,
        q_descale=torch.ones(1, device=q.device) if in_fp8 else None,
        k_descale=descales(k_scale, len(kv_lens), k),
        v_descale=descales(v_scale, len(kv_lens), v),
        seq_threshold_3D=most_requests,
        num_par_softmax_segments=_SEGMENTS,
        softmax_segm_output=floats(*segments, triton.next_power_of_2(q.shape[2])),
        softmax_segm_max=floats(segments),
        softmax_segm_expsum=floats(segments),
    )

    def call() -> Tensor:
        out = torch.empty_like(q)
        attend(q=q_fp8 if in_fp8 else q, out=out)
        return out

    # The module sets this flag from VLLM_BATCH_INVARIANT, once, as it is imported.
    mode = partial(mock.patch, f"{unified_attention.__module__}.is_batch_invariant", True)
    prepared = Prepared(call, FP8_QUERY, precision="fp8") if in_fp8 else Prepared(call)
    return replace(prepared, context=mode) if batch_invariant else prepared


def prepare_mla(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    page_table: Tensor,
    kv_lens: Tensor,
    max_seqlen_k: int,
    scale: float,
    k_scale: float,
) -> Prepared:
    (batch, heads, _), (_, page_size, _, latent) = q.shape, v.shape
    processors = torch.cuda.get_device_properties(q.device).multi_processor_count
    splits = min(triton.next_power_of_2(max(max_seqlen_k // 512, 1)), 2 * processors)
    partial_out = torch.empty(batch, heads, splits, latent + 1, device=q.device)
    lse, cache_scale = q.new_empty(batch, heads), torch.full((), k_scale, device=q.device)

    def call() -> Tensor:
        out = q.new_empty(batch, heads, latent)
        decode_attention_fwd(
            q,
            k,
            v,
            out,
            lse,
            req_to_token=page_table,
            b_seq_len=kv_lens,
            attn_logits=partial_out,
            num_kv_splits=splits,
            sm_scale=scale,
            page_size=page_size,
            k_scale=cache_scale,
            v_scale=cache_scale,
            is_mla=True,
        )
        return out

    return Prepared(call, f"{splits} KV splits", {"kv_splits": splits})
