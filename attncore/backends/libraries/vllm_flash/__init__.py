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
from attncore.cases.parsers import boolean, choice

_ABOUT = "vLLM's FlashAttention: version 3 on Hopper, and 2 or 4 elsewhere"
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
_FEATURES = features.FLASH | {"batch_invariant"}
_CALLS = (
    _varlen(_FEATURES | {"sinks", "head_dim_v"}, archs=HOPPER, limits=_ON_HOPPER),
    _varlen(features.FLASH, limits=limits.FLASH),
    _paged(
        _FEATURES | {"sinks", "head_dim_v", "chunk", "kv_dtype"},
        archs=HOPPER,
        limits=(*_ON_HOPPER, limits.WHOLE_PAGES_IN_A_CHUNK, *_FP8),
        fp8_query=True,
    ),
    _paged(
        features.FLASH | {"chunk"},
        limits=(*limits.FLASH, limits.WHOLE_PAGES_IN_A_CHUNK, limits.pages_multiple_of(16)),
    ),
    limits.mla_call("prepare_paged", archs=HOPPER),
    Call(
        "prepare_top_k",
        PAGED,
        "packed",
        features.TOP_K | {"scale"},
        archs=HOPPER,
        limits=limits.FLASH,
        when=lambda case: case.top_k,
    ),
    limits.mla_call(
        "prepare_top_k",
        features=features.MLA | features.TOP_K,
        archs=HOPPER,
        when=lambda case: case.top_k and case.mla,
    ),
)

_FEATURES_4 = features.FLASH | {"sinks"}
_PAGES = (limits.WHOLE_PAGES_IN_A_CHUNK, limits.pages_multiple_of(16))
_FP8_4 = (
    *_FP8,
    Limit(
        lambda case: not case.kv_dtype or case.head_dim in (64, 96, 128, 192, 256),
        "has no head size {case.head_dim} on an FP8 cache",
    ),
    limits.never_together("kv_dtype", "softcap"),
)
_FP8_512 = Limit(
    lambda case: not case.kv_dtype or case.page_size == 64,
    "needs pages of 64 for heads of 512 on an FP8 cache, not {case.page_size}",
)
_ON_BLACKWELL = (limits.head_sizes(64, 96, 128, 256), *limits.ALIGNED)
_VERSION_4 = (
    _varlen(
        _FEATURES_4 | {"head_dim_v"},
        archs=(9, 10),
        limits=(limits.DEEPSEEK_PREFILL, *limits.ALIGNED),
        when=lambda case: case.head_dim_v,
    ),
    _varlen(_FEATURES_4, archs=HOPPER, limits=limits.FLASH),
    _varlen(_FEATURES_4, archs=(10,), limits=_ON_BLACKWELL),
    _paged(
        features.BASIC | {"chunk", "kv_dtype"},
        archs=HOPPER,
        limits=(*limits.ALIGNED, *_PAGES, _FP8_512),
        when=lambda case: case.head_dim == 512,
    ),
    _paged(
        _FEATURES_4 | {"chunk", "kv_dtype"},
        archs=HOPPER,
        limits=(*limits.FLASH, *_PAGES, *_FP8_4),
        fp8_query=True,
    ),
    _paged(
        _FEATURES_4 | {"chunk", "kv_dtype"},
        archs=(10,),
        limits=(*_ON_BLACKWELL, *_PAGES, *_FP8_4),
        fp8_query=True,
    ),
)
BACKENDS = [
    Backend(
        "vllm-flash",
        _ABOUT,
        "#117733",
        _CALLS,
        INSTALL_VLLM,
        options={
            "version": partial(choice, names=("4",)),
            "schedule": boolean,
            "server": partial(choice, names=("vllm", "sglang")),
            "token_pages": boolean,
            "lse": boolean,
        },
        variants={"version=4": _VERSION_4},
    )
]
