"""vLLM's FlashAttention backend, with `paged_decode` in the CUDA graphs of its decode steps.

Every other step runs as it does by default, since no trial has shown our kernels to win there.
vLLM captures all of its graphs as it starts, so nothing of ours is compiled while it serves.
"""

from dataclasses import dataclass
from typing import Any

from torch import Tensor
from vllm.v1.attention.backend import AttentionType
from vllm.v1.attention.backends.flash_attn import (
    FlashAttentionBackend,
    FlashAttentionImpl,
    FlashAttentionMetadata,
    FlashAttentionMetadataBuilder,
)

from attncore.kernels import paged_decode

HEAD_SIZES = (64, 128, 256)


@dataclass
class CapturedDecode(FlashAttentionMetadata):
    """Marks a step of one query for each request that is being captured in a CUDA graph."""


class AttncoreBuilder(FlashAttentionMetadataBuilder):
    def build_for_cudagraph_capture(self, common_attn_metadata: Any) -> FlashAttentionMetadata:
        step = super().build_for_cudagraph_capture(common_attn_metadata)
        is_decode = step.max_query_len == 1 and step.num_actual_tokens == len(step.seq_lens)
        return CapturedDecode(**vars(step)) if is_decode and step.causal is True else step


class AttncoreImpl(FlashAttentionImpl):
    supports_dcp = False
    can_return_lse_for_decode = False

    def forward(
        self,
        layer: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        kv_cache: Tensor,
        attn_metadata: FlashAttentionMetadata,
        output: Tensor,
        output_scale: Tensor | None = None,
        output_block_scale: Tensor | None = None,
    ) -> Tensor:
        step = attn_metadata
        is_plain = kv_cache.dtype == query.dtype == output.dtype and self.alibi_slopes is None
        if not (isinstance(step, CapturedDecode) and is_plain):
            scales = (output_scale, output_block_scale)
            super().forward(layer, query, key, value, kv_cache, step, output, *scales)
            return output
        # The cache is [pages, KV heads, page size, K and V side by side].
        k_cache, v_cache = kv_cache.transpose(1, 2).chunk(2, dim=-1)
        keys_before, _ = self.sliding_window
        paged_decode(
            query[: step.num_actual_tokens],
            k_cache,
            v_cache,
            step.block_table,
            step.seq_lens,
            scale=self.scale,
            window=keys_before + 1 if keys_before >= 0 else None,
            softcap=self.logits_soft_cap or None,
            sinks=self.sinks,
            out=output[: step.num_actual_tokens],
        )
        return output


class AttncoreBackend(FlashAttentionBackend):
    @staticmethod
    def get_name() -> str:
        return "ATTNCORE"

    @staticmethod
    def get_impl_cls() -> type[AttncoreImpl]:
        return AttncoreImpl

    @staticmethod
    def get_builder_cls() -> type[AttncoreBuilder]:
        return AttncoreBuilder

    @classmethod
    def supports_compute_capability(cls, capability: Any) -> bool:
        """Elsewhere our kernels have not been timed, and vLLM's default may be another one."""
        return bool(capability.major == 9)

    @classmethod
    def supports_head_size(cls, head_size: int) -> bool:
        return head_size in HEAD_SIZES

    @classmethod
    def supports_attn_type(cls, attn_type: str) -> bool:
        return bool(attn_type == AttentionType.DECODER)

    @classmethod
    def supports_mm_prefix(cls) -> bool:
        return False

    @classmethod
    def supports_rswa(cls) -> bool:
        return False

    @classmethod
    def supports_batch_invariance(cls) -> bool:
        return False
