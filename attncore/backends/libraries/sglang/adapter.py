"""SGLang's Triton kernels, driven as its server drives them."""

from importlib import metadata

import torch
from sglang.kernels.ops.attention.decode_attention import decode_attention_fwd
from sglang.kernels.ops.attention.extend_attention import extend_attention_fwd
from sglang.kernels.ops.attention.metadata import get_num_kv_splits_triton
from torch import Tensor

from attncore.backends.libraries.prepared import Prepared

_SERVER_MAX_SPLITS = 8
_INVARIANT_SPLIT_KEYS = 256


def version() -> str:
    return metadata.version("sglang")


def prepare_decode(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    page_table: Tensor,
    kv_lens: Tensor,
    window: int | None,
    chunk: int | None,
    scale: float,
    softcap: float | None,
    sinks: Tensor | None,
    k_scale: float,
    v_scale: float,
    mla: bool,
    batch_invariant: bool,
    splits: int | None = None,
) -> Prepared:
    (batch, heads, _), (_, page_size, kv_heads, dim) = q.shape, v.shape
    gpu = torch.cuda.get_device_properties(q.device)
    most_for_mla = 1 << (gpu.multi_processor_count - 1).bit_length()
    most = splits or (most_for_mla if mla else _SERVER_MAX_SPLITS)
    if chunk:
        firsts = (kv_lens - 1) // chunk * chunk
    else:
        firsts = kv_lens - window if window else torch.zeros_like(kv_lens)
    starts, slots = _slots(page_table, page_size, firsts.clamp(min=0), kv_lens)
    splits_of_request = torch.full_like(kv_lens, most)
    mode = {}
    if batch_invariant and splits is None:  # as under --enable-deterministic-inference
        splits_of_request = -(-starts.diff().clamp(min=1) // _INVARIANT_SPLIT_KEYS)
        most, mode = int(splits_of_request.max()), {"stop_at_request_splits": True}
    elif splits is None:
        get_num_kv_splits_triton[(1,)](
            splits_of_request,
            starts.diff().clamp(min=1),
            batch,
            1,
            heads,
            kv_heads,
            most,
            gpu.multi_processor_count,
            MAX_NUM_SEQ=max(256, 1 << (batch - 1).bit_length()),
        )
    partial_out = torch.empty(batch, heads, most, dim, device=q.device)
    partial_lse = torch.empty(batch, heads, most, device=q.device)
    keys, values = k.flatten(0, 1), v.flatten(0, 1)

    def call() -> Tensor:
        out = q.new_empty(batch, heads, dim)
        decode_attention_fwd(
            q,
            keys,
            values,
            out,
            kv_indptr=starts,
            kv_indices=slots,
            attn_logits=partial_out,
            attn_lse=partial_lse,
            num_kv_splits=splits_of_request,
            max_kv_splits=most,
            sm_scale=scale,
            logit_cap=softcap or 0.0,
            sinks=sinks,
            k_scale=k_scale,
            v_scale=v_scale,
            has_mla=mla,
            use_pdl=gpu.major >= 9,
            **mode,
        )
        return out

    used = int(splits_of_request.max())
    note = f"up to {used} KV splits; int64 slots, as its server has"
    in_fp8 = k.dtype != q.dtype and heads > kv_heads  # its kernel for groups rounds Q and P
    return Prepared(call, note, {"kv_splits": used}, precision="fp8" if in_fp8 else None)


def prepare_extend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    k_new: Tensor | None,
    v_new: Tensor | None,
    cu_seqlens_q: Tensor,
    max_seqlen_q: int,
    page_table: Tensor | None,
    kv_lens: Tensor,
    causal: bool,
    window_size: tuple[int, int],
    scale: float,
    softcap: float | None,
    sinks: Tensor | None,
    k_scale: float,
    v_scale: float,
) -> Prepared:
    """The kernel takes a step's own K and V apart, and the earlier ones from the cache."""
    if page_table is None:
        k_new, v_new = k, v
        starts, slots = torch.zeros_like(cu_seqlens_q), kv_lens.new_zeros(1, dtype=torch.int64)
    else:
        cached, behind = kv_lens - cu_seqlens_q.diff(), window_size[0]
        firsts = (cached - behind).clamp(min=0) if behind > 0 else torch.zeros_like(cached)
        starts, slots = _slots(page_table, k.shape[1], firsts, cached)
        k, v = k.flatten(0, 1), v.flatten(0, 1)

    def call() -> Tensor:
        out = q.new_empty(*q.shape[:2], v.shape[-1])
        extend_attention_fwd(
            q,
            k_new,
            v_new,
            out,
            k_buffer=k,
            v_buffer=v,
            qo_indptr=cu_seqlens_q,
            kv_indptr=starts,
            kv_indices=slots,
            custom_mask=None,
            is_causal=causal,
            mask_indptr=None,
            max_len_extend=max_seqlen_q,
            k_scale=k_scale,
            v_scale=v_scale,
            sm_scale=scale,
            logit_cap=softcap or 0.0,
            sliding_window_size=window_size[0],
            sinks=sinks,
        )
        return out

    return Prepared(call, precision=None if k.dtype == q.dtype else "fp8")


def _slots(
    page_table: Tensor, page_size: int, firsts: Tensor, stops: Tensor
) -> tuple[Tensor, Tensor]:
    """SGLang takes a list with a cache slot for each key, whatever the page size.

    This lists the keys [first, stop) of each request, and says where each request's begin.
    """
    counts = stops - firsts
    starts = torch.nn.functional.pad(counts.cumsum(0), (1, 0))
    request = torch.repeat_interleave(counts)
    key = torch.arange(len(request), device=request.device) - starts[request] + firsts[request]
    return starts.int(), page_table[request, key // page_size].long() * page_size + key % page_size
