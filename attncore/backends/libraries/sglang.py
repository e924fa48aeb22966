"""SGLang's Triton decode kernel, driven as its server drives it."""

from importlib import metadata

import torch
from sglang.kernels.ops.attention.decode_attention import decode_attention_fwd
from sglang.kernels.ops.attention.metadata import get_num_kv_splits_triton
from torch import Tensor

from attncore.backends.libraries.prepared import Prepared

_SERVER_MAX_SPLITS = 8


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
    scale: float,
    softcap: float | None,
    splits: int | None = None,
) -> Prepared:
    (batch, heads, _), (_, page_size, kv_heads, dim) = q.shape, v.shape
    gpu, most = torch.cuda.get_device_properties(q.device), splits or _SERVER_MAX_SPLITS
    firsts = (kv_lens - window).clamp(min=0) if window else torch.zeros_like(kv_lens)
    starts, slots = _slots(page_table, page_size, firsts, kv_lens)
    splits_of_request = torch.full_like(kv_lens, most)
    if splits is None:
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
            k_scale=1.0,
            v_scale=1.0,
            use_pdl=gpu.major >= 9,
        )
        return out

    used = int(splits_of_request.max())
    note = f"up to {used} KV splits; int64 slots, as its server has"
    return Prepared(call, note, {"kv_splits": used})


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
