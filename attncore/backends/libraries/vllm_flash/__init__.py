"""vLLM's FlashAttention. Version 3, on Hopper, has more than the versions that run elsewhere."""

from functools import partial

from attncore.backends import features, limits
from attncore.backends.capabilities import (
    HOPPER,
    INSTALL_VLLM,
    PAGED,
    UNPAGED,
    Backend,
    Call,
    Limit,
)

_ABOUT = "vLLM's default: FlashAttention 3 on Hopper, and 2 or 4 elsewhere"
_ON_HOPPER = (
    *limits.FLASH,
    limits.DEEPSEEK_PREFILL,
    limits.never_together("head_dim_v", "sinks"),
    Limit(lambda case: not case.sinks or case.dtype == "bf16", "takes sinks in bf16 cases only"),
)
_FP8 = (
    Limit(
        lambda case: not case.kv_dtype or case.dtype == "bf16",
        "takes an FP8 cache in bf16 cases only",
    ),
    Limit(
        lambda case: not case.kv_dtype or case.head_dim % 16 == 0,
        "needs a head size that is a multiple of 16 on an FP8 cache, not {case.head_dim}",
    ),
)
_varlen = partial(Call, "prepare_varlen", UNPAGED, "packed")
_paged = partial(Call, "prepare_paged", PAGED, "packed")
_CALLS = (
    _varlen(features.FLASH | {"sinks", "head_dim_v"}, archs=HOPPER, limits=_ON_HOPPER),
    _varlen(features.FLASH, limits=limits.FLASH),
    _paged(
        features.FLASH | {"sinks", "head_dim_v", "chunk", "kv_dtype"},
        archs=HOPPER,
        limits=(*_ON_HOPPER, limits.WHOLE_PAGES_IN_A_CHUNK, *_FP8),
    ),
    _paged(
        features.FLASH | {"chunk"},
        limits=(*limits.FLASH, limits.WHOLE_PAGES_IN_A_CHUNK, limits.pages_multiple_of(16)),
    ),
    limits.mla_call("prepare_paged", archs=HOPPER),
)
BACKENDS = [Backend("vllm-flash", _ABOUT, "#117733", _CALLS, INSTALL_VLLM)]
