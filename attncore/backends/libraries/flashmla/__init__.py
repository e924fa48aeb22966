"""DeepSeek's FlashMLA."""

from attncore.backends import features, limits
from attncore.backends.capabilities import HOPPER, INSTALL_VLLM, PAGED, Backend, Call, Limit

_ABOUT = "DeepSeek's FlashMLA"
_LIMITS = (
    Limit(lambda case: case.mla, "runs only cases with `mla`"),
    limits.DEEPSEEK_DECODE,
    limits.page_sizes(64),
    Limit(lambda case: not case.q_lengths, "needs the same number of queries in every request"),
)
_NOTE = "it plans in its first call, which no time includes"
_CALL = Call("prepare", PAGED, "bshd", features.MLA, archs=HOPPER, limits=_LIMITS, note=_NOTE)
BACKENDS = [Backend("flashmla", _ABOUT, "#4477AA", (_CALL,), INSTALL_VLLM, specialist=True)]
