"""DeepSeek's FlashMLA."""

from functools import partial

from attncore.backends import features, limits
from attncore.backends.capabilities import HOPPER, INSTALL_VLLM, PAGED, Backend, Call, Limit
from attncore.cases.parsers import boolean, choice

_ABOUT = "DeepSeek's FlashMLA"
_MLA = (Limit(lambda case: case.mla, "runs only cases with `mla`"), limits.DEEPSEEK_DECODE)
_LIMITS = (*_MLA, limits.page_sizes(64), limits.EQUAL_QUERIES)
_TOP_K_LIMITS = (
    *_MLA,
    Limit(lambda case: case.heads_q <= 128, "takes lists for up to 128 heads"),
    Limit(
        lambda case: (case.top_k or 0) * case.top_k_block % 128 == 0,
        "needs lists of a multiple of 128 keys",
    ),
)
_NOTE = "it plans in its first call, which no time includes"
_call = partial(Call, workloads=PAGED, order="bshd", archs=HOPPER, limits=_LIMITS)
_CALLS = (
    _call("prepare", features=features.MLA, note=_NOTE, when=lambda case: not case.top_k),
    _call(
        "prepare_fp8",
        features=features.MLA | {"kv_dtype"},
        dtypes=("bf16",),
        when=lambda case: case.kv_dtype,
        fp8_query=True,
    ),
    _call(
        "prepare_top_k",
        order="packed",
        features=features.MLA | features.TOP_K,
        dtypes=("bf16",),
        limits=_TOP_K_LIMITS,
        when=lambda case: case.top_k,
    ),
)
_server = partial(choice, names=("vllm", "sglang"))
BACKENDS = [
    Backend(
        "flashmla",
        _ABOUT,
        "#4477AA",
        _CALLS,
        INSTALL_VLLM,
        {"lse": boolean, "server": _server},
        specialist=True,
    )
]
