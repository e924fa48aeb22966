"""What vLLM makes of some flags: its parser and its config, then a layer of each kind."""

# ruff: noqa: E402

import os

import torch
from pretend import answer, pretend_card

os.environ |= {"VLLM_HAS_FLASHINFER_CUBIN": "1", "VLLM_LOGGING_LEVEL": "ERROR"}
pretend_card(
    *(f"vllm._{name}" for name in ("C_stable_libtorch", "moe_C_stable_libtorch")),
    *(f"vllm._{name}" for name in ("flashmla_C", "flashmla_extension_C")),
    *(f"vllm.vllm_flash_attn._vllm_fa{version}_C" for version in (2, 3)),
)
for kind in ("fp8", "block_fp8"):
    setattr(torch.ops._C, f"cutlass_scaled_mm_supports_{kind}", lambda capability: False)

import vllm.platforms
from vllm.platforms.cuda import NonNvmlCudaPlatform

NonNvmlCudaPlatform.device_count = staticmethod(torch.cuda.device_count)
vllm.platforms._current_platform = NonNvmlCudaPlatform()

from vllm.config import set_current_vllm_config
from vllm.engine.arg_utils import EngineArgs
from vllm.model_executor.layers.attention import Attention
from vllm.model_executor.models import registry
from vllm.usage.usage_lib import UsageContext
from vllm.utils.argparse_utils import FlexibleArgumentParser
from vllm.v1.attention import selector
from vllm.v1.attention.backends.flashinfer import _is_xqa_head_dim_supported
from vllm.v1.attention.backends.mla.prefill import get_mla_prefill_backend

registry._run_in_subprocess = lambda inspect: inspect()  # another process would have no card
PARSER = EngineArgs.add_cli_args(FlexibleArgumentParser())


def resolve(folder, flags, layers):
    arguments = PARSER.parse_args(["--model", folder, "--skip-tokenizer-init", *flags])
    engine = EngineArgs.from_cli_args(arguments)
    config = engine.create_engine_config(UsageContext.OPENAI_API_SERVER)
    selector._cached_get_attn_backend.cache_clear()  # its key leaves out some of the flags
    torch.set_default_dtype(config.model_config.dtype)
    with set_current_vllm_config(config):
        built = [build(config, number, **layer) for number, layer in enumerate(layers)]
        vllm.platforms.current_platform.update_block_size_for_backend(config)
    return {
        "layers": built,
        "chunk_tokens": config.scheduler_config.max_num_batched_tokens,
        "page_size": config.cache_config.block_size,
    }


def build(config, number, heads, head_dim, window, softcap, sinks, top_k, latent):
    if latent:
        backend = selector.get_attn_backend(
            latent,
            torch.get_default_dtype(),
            config.cache_config.cache_dtype,
            use_mla=True,
            use_sparse=bool(top_k),
            num_heads=heads[0],
        )
        return {
            "backend": backend.get_name(),
            "prefill": get_mla_prefill_backend(config).get_name(),
        }
    layer = Attention(
        heads[0],
        head_dim,
        head_dim**-0.5,
        heads[1],
        cache_config=config.cache_config,
        logits_soft_cap=softcap,
        per_layer_sliding_window=window,
        prefix=f"layers.{number}",
        **({"sinks": torch.zeros(heads[0])} if sinks else {}),
    )
    may_use_xqa = getattr(layer.impl, "supports_xqa_or_trtllm_gen_decode", False)
    return {
        "backend": layer.attn_backend.get_name(),
        "flash_version": getattr(layer.impl, "vllm_flash_attn_version", None),
        "xqa": may_use_xqa and _is_xqa_head_dim_supported(head_dim),  # as its metadata builder asks
    }


answer(resolve, (ValueError, NotImplementedError))
