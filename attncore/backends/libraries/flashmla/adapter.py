"""DeepSeek's FlashMLA, from its own package or as vLLM builds it."""

from collections.abc import Callable
from functools import partial
from importlib import metadata
from typing import Any

import torch
from torch import Tensor

from attncore.backends.libraries.prepared import Prepared
from attncore.backends.libraries.serving import FP8_QUERY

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
