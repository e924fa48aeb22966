"""attncore's own kernels."""

from dataclasses import replace

from attncore.backends import features, limits
from attncore.backends.capabilities import PAGED, Backend, Call, Limit
from attncore.cases.parsers import boolean

_ABOUT = "attncore's own Triton kernels"
_PAGED_FEATURES = {"window", "scale", "softcap", "sinks", "kv_dtype", "batch_invariant"}
_SIZES = (limits.head_sizes(64, 128, 256),)
_LISTED_OR_ONE_QUERY = Limit(
    lambda case: case.top_k or case.seq_len == 1,
    "takes one query for each request under `mla`, unless it has `top_k`",
)
_PAGED = Call("prepare_paged", PAGED, "packed", _PAGED_FEATURES, limits=_SIZES)
# Such a key fills half a line of the GPU's cache. Our decode is then much faster on vLLM's layout,
# where the value fills the other half. With longer keys, the layout matters little.
_SHORT_KEYS = replace(
    _PAGED,
    when=lambda case: case.kv_dtype and case.head_dim == 64,
    joined_cache=True,
    note="has each key beside its value, as in vLLM's cache",
)
_CALLS = (
    limits.mla_call(
        "prepare_mla",
        features=features.MLA | {"top_k", "batch_invariant"},
        limits=(limits.DEEPSEEK_DECODE, _LISTED_OR_ONE_QUERY),
    ),
    _SHORT_KEYS,
    _PAGED,
    Call("prepare_tiles", ["video"], "bshd", features.TILES, limits=_SIZES),
)
BACKENDS = [
    Backend(
        "attncore",
        _ABOUT,
        "#6A3DE8",
        _CALLS,
        options={"lse": boolean},
        compiles=True,
        sources="kernels/**/*.py",
    )
]
