"""DeepSeek's FlashMLA."""

from functools import partial

from attncore.backends import features, limits
from attncore.backends.capabilities import HOPPER, INSTALL_VLLM, PAGED, Backend, Call, Limit
from attncore.cases.parsers import boolean

_ABOUT = "DeepSeek's FlashMLA"
_LIMITS = (
    Limit(lambda case: case.mla, "runs only cases with `mla`"),
    limits.DEEPSEEK_DECODE,
    limits.page_sizes(64),
    limits.EQUAL_QUERIES,
)
_NOTE = "it plans in its first call, which no time includes"
_call = partial(Call, workloads=PAGED, order="bshd", archs=HOPPER, limits=_LIMITS)
_CALLS = (
    _call("prepare", features=features.MLA, note=_NOTE),
    _call(
        "prepare_fp8",
        features=features.MLA | {"kv_dtype"},
        dtypes=("bf16",),
        when=lambda case: case.kv_dtype,
        fp8_query=True,
    ),
)
BACKENDS = [
    Backend("flashmla", _ABOUT, "#4477AA", _CALLS, INSTALL_VLLM, {"lse": boolean}, specialist=True)
]
