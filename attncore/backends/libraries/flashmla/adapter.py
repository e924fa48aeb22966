"""DeepSeek's FlashMLA, from its own package or as vLLM builds it."""

from collections.abc import Callable
from functools import partial
from importlib import metadata

from torch import Tensor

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
) -> Callable[[], Tensor]:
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
    return lambda: attend()[0]
