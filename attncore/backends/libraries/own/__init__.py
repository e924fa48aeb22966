"""attncore's own kernels."""

from attncore.backends import features, limits
from attncore.backends.capabilities import PAGED, Backend, Call

_ABOUT = "attncore's own Triton kernels"
_PAGED_FEATURES = {"window", "scale", "softcap", "sinks", "kv_dtype"}
_SIZES = (limits.head_sizes(64, 128, 256),)
_CALLS = (
    Call("prepare_paged", PAGED, "packed", _PAGED_FEATURES, limits=_SIZES),
    Call("prepare_tiles", ["video"], "bshd", features.TILES, limits=_SIZES),
)
BACKENDS = [
    Backend("attncore", _ABOUT, "#6A3DE8", _CALLS, compiles=True, sources="kernels/**/*.py")
]
