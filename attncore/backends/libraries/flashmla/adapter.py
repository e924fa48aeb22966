"""DeepSeek's FlashMLA, from its own package or as vLLM builds it."""

from collections.abc import Callable
from functools import partial
from importlib import metadata
from typing import Any

import torch
from torch import Tensor

from attncore.backends.libraries.prepared import Prepared
from attncore.backends.libraries.serving import FP8_QUERY, LISTS_AS_SLOTS, listed_pages

try:
    import flash_mla as flash_mla_interface
except ImportError:
    from vllm.third_party.flashmla import flash_mla_interface


def version() -> str:
    if flash_mla_interface.__name__ == "flash_mla":
        return metadata.version("flash_mla")
    return f"as in vLLM {metadata.version('vllm')}"


def prepare(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    page_table: Tensor,
    kv_lens: Tensor,
    causal: bool,
    scale: float,
    lse: bool = False,
) -> Callable[[], Any]:
    schedule, _ = flash_mla_interface.get_mla_metadata()  # the first call fills it
    attend = partial(
        flash_mla_interface.flash_mla_with_kvcache,
        q,
        k,
        block_table=page_table,
        cache_seqlens=kv_lens,
        head_dim_v=v.shape[-1],
        tile_scheduler_metadata=schedule,
        softmax_scale=scale,
        causal=causal,
    )
    return attend if lse else lambda: attend()[0]


def prepare_fp8(
    q_fp8: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    page_table: Tensor,
    kv_lens: Tensor,
    causal: bool,
    scale: float,
    k_scale: float,
    lse: bool = False,
) -> Prepared:
    from vllm.v1.attention.ops import flashmla  # only vLLM's build has this kernel

    _, queries, heads, _ = q_fp8.shape
    plan = partial(flashmla.get_mla_metadata_dense_fp8, kv_lens, queries * heads, 1)
    schedule, splits = plan()
    attend = partial(
        flashmla.flash_mla_with_kvcache_fp8,
        q_fp8,
        k,
        block_table=page_table,
        cache_seqlens=kv_lens,
        head_dim_v=v.shape[-1],
        tile_scheduler_metadata=schedule,
        num_splits=splits,
        softmax_scale=scale,
        causal=causal,
        descale_q=torch.ones(1, device=k.device),
        descale_k=torch.full([1], k_scale, device=k.device),
    )
    call = attend if lse else lambda: attend()[0]
    return Prepared(call, FP8_QUERY, replan=plan, precision="fp8")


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
    server: str | None = None,
    lse: bool = False,
) -> Prepared:
    if lse:
        raise NotImplementedError("its builds differ in the base of a top-k log-sum-exp")
    slots, counts = listed_pages(
        indices, top_k_block, cu_seqlens_q, kv_lens, page_table, k.shape[1], piece=1
    )
    attend = partial(
        flash_mla_interface.flash_mla_sparse_fwd,
        kv=k.flatten(0, 1),
        indices=slots[:, None],
        sm_scale=scale,
        d_v=v.shape[-1],
        topk_length=counts,
    )
    tokens, heads, dim = q.shape
    kernel_heads = _kernel_heads(q, server)
    if kernel_heads == heads:
        return Prepared(lambda: attend(q)[0], LISTS_AS_SLOTS)
    padded = q.new_zeros(tokens, kernel_heads, dim)

    def call() -> Any:
        padded[:, :heads] = q
        return attend(padded)[0][:, :heads]

    return Prepared(call, f"{LISTS_AS_SLOTS}; pads Q to {kernel_heads} heads on every call")


def _kernel_heads(q: Tensor, server: str | None) -> int:
    """Only vLLM's build has kernels for fewer than 64 heads. vLLM keeps them for large steps."""
    tokens, heads, _ = q.shape
    takes_few = flash_mla_interface.__name__ != "flash_mla" and server != "sglang"
    if server == "vllm":
        processors = torch.cuda.get_device_properties(q.device).multi_processor_count
        takes_few &= heads in (8, 16, 32) and tokens > processors * (2 if heads == 32 else 1)
    return next(
        size for size in ((8, 16, 32, 64, 128) if takes_few else (64, 128)) if size >= heads
    )
