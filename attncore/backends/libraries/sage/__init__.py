"""SageAttention."""

from attncore.backends import limits
from attncore.backends.capabilities import Backend, Call, Limit

_TOP_LEFT_CAUSAL = Limit(
    lambda case: not case.causal or case.seq_len == case.kv_len,
    "aligns a causal mask top-left, so it needs as many keys as queries",
)
_LIMITS = (limits.head_sizes(64, 96, 128), _TOP_LEFT_CAUSAL, *limits.ALIGNED)
_CALL = Call("prepare", ["dense", "video"], "bhsd", {"causal", "scale"}, limits=_LIMITS, trim=True)
BACKENDS = [
    Backend(
        "sage",
        "SageAttention, which is approximate",
        "#C4304F",
        (_CALL,),
        "pip install sageattention",
        compiles=True,
        specialist=True,
        approximate=True,
    )
]
