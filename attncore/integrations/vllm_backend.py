"""vLLM's FlashAttention backend, with our kernels on the steps where they are faster.

Those are the decodes and speculative steps in vLLM's CUDA graphs, and the prefills among many
requests that `vllm_steps.py` names. Each kind runs as vLLM starts, so nothing is compiled later.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from vllm.forward_context import get_forward_context
from vllm.v1.attention.backend import AttentionType
from vllm.v1.attention.backends.flash_attn import (
    FlashAttentionBackend,
    FlashAttentionImpl,
    FlashAttentionMetadata,
    FlashAttentionMetadataBuilder,
)

from attncore.integrations import vllm_steps
from attncore.kernels import paged_attention, paged_decode
from attncore.kernels.paged.sharing import SET_SIZES


@dataclass
class Captured(FlashAttentionMetadata):
    """Marks a step of a few queries for each request that is being captured in a CUDA graph."""


@dataclass
class Mixed(FlashAttentionMetadata):
    """Marks a step with a prefill that our kernels take."""


class AttncoreBuilder(FlashAttentionMetadataBuilder):
    def build(
        self, common_prefix_len: int, common_attn_metadata: Any, fast_build: bool = False
    ) -> FlashAttentionMetadata:
        step = super().build(common_prefix_len, common_attn_metadata, fast_build)
        keys = common_attn_metadata.seq_lens_cpu_upper_bound
        if keys is None or step.max_query_len < vllm_steps.LEAST_PREFILL_QUERIES:
            return step
        queries = common_attn_metadata.query_start_loc_cpu.diff()[: len(keys)]
        fp8_cache = self.kv_cache_dtype.itemsize == 1
        is_ours = vllm_steps.takes_mixed_step(queries, keys, self.headdim, fp8_cache)
        return Mixed(**vars(step)) if is_ours else step

    def build_for_cudagraph_capture(self, common_attn_metadata: Any) -> FlashAttentionMetadata:
        step = super().build_for_cudagraph_capture(common_attn_metadata)
        is_uniform = step.num_actual_tokens == step.max_query_len * len(step.seq_lens)
        has_few = step.max_query_len <= vllm_steps.MOST_SPECULATIVE_QUERIES
        return Captured(**vars(step)) if is_uniform and has_few else step


class AttncoreImpl(FlashAttentionImpl):
    supports_dcp = False
    can_return_lse_for_decode = False
    requires_unquantized_query = True  # our arithmetic on an FP8 cache is 16-bit
    _slots_to_append: Tensor | None = None
    _prefills_compiled = False

    def do_kv_cache_update(
        self, layer: Any, key: Tensor, value: Tensor, kv_cache: Tensor, slot_mapping: Tensor
    ) -> None:
        """In a decode, this is left to `paged_decode`, which follows at once."""
        steps = get_forward_context().attn_metadata
        step = steps.get(layer.layer_name) if isinstance(steps, dict) else None
        is_decode = isinstance(step, Captured) and step.max_query_len == 1
        if is_decode and kv_cache.dtype == key.dtype and self._is_ours(layer, step, kv_cache):
            self._slots_to_append = slot_mapping
        else:
            super().do_kv_cache_update(layer, key, value, kv_cache, slot_mapping)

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
        unquantized_query: Tensor | None = None,
    ) -> Tensor:
        step, slots, self._slots_to_append = attn_metadata, self._slots_to_append, None
        q = query if unquantized_query is None else unquantized_query
        if step is not None and q.dtype == output.dtype and not self._prefills_compiled:
            self._compile_prefills(layer, q, kv_cache, step)
        if q.dtype != output.dtype or not self._is_ours(layer, step, kv_cache):
            if slots is not None:
                super().do_kv_cache_update(layer, key, value, kv_cache, slots)
            scales = (output_scale, output_block_scale)
            super().forward(layer, query, key, value, kv_cache, step, output, *scales)
            return output
        real = slice(step.num_actual_tokens)
        tensors = (q[real], *_keys_and_values(kv_cache), step.block_table, step.seq_lens)
        options = self._options(layer, kv_cache)
        options["out"] = output[real]
        if step.max_query_len == 1:
            new = None if slots is None else (key[real], value[real], slots[real])
            paged_decode(*tensors, append=new, **options)
        else:
            most = step.max_query_len
            paged_attention(*tensors, step.query_start_loc, max_seqlen_q=most, **options)
        return output

    def _is_ours(self, layer: Any, step: Any, kv_cache: Tensor) -> bool:
        if step is None or step.causal is not True or self.alibi_slopes is not None:
            return False
        if layer._k_scale.numel() > 1 or layer._v_scale.numel() > 1:
            return False
        return isinstance(step, Captured | Mixed)

    def _options(self, layer: Any, kv_cache: Tensor) -> dict[str, Any]:
        keys_before, _ = self.sliding_window
        in_fp8 = kv_cache.element_size() == 1
        return {
            "scale": self.scale,
            "window": keys_before + 1 if keys_before >= 0 else None,
            "softcap": self.logits_soft_cap or None,
            "sinks": self.sinks,
            "k_scale": layer._k_scale_float if in_fp8 else 1.0,
            "v_scale": layer._v_scale_float if in_fp8 else 1.0,
        }

    def _compile_prefills(self, layer: Any, query: Tensor, kv_cache: Tensor, step: Any) -> None:
        """Runs a step with no queries for each number of requests that has kernels of its own."""
        if torch.cuda.is_current_stream_capturing():
            return
        self._prefills_compiled = True
        sizes = [size for size in SET_SIZES if size >= vllm_steps.LEAST_MIXED_REQUESTS]
        for requests in sizes if self.head_size <= vllm_steps.LARGEST_PREFILL_HEAD else ():
            zeros = step.seq_lens.new_zeros(requests + 1)
            paging = (step.block_table[:1].expand(requests, -1), zeros[:-1], zeros)
            tensors = (query[:1], *_keys_and_values(kv_cache), *paging)
            options = self._options(layer, kv_cache)
            paged_attention(*tensors, max_seqlen_q=vllm_steps.LEAST_PREFILL_QUERIES, **options)


def _keys_and_values(kv_cache: Tensor) -> tuple[Tensor, Tensor]:
    """vLLM's cache is [pages, KV heads, page size, K and V side by side], with FP8 as bytes."""
    cache = kv_cache.view(torch.float8_e4m3fn) if kv_cache.element_size() == 1 else kv_cache
    keys, values = cache.transpose(1, 2).chunk(2, dim=-1)
    return keys, values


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
        return head_size in vllm_steps.HEAD_SIZES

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
