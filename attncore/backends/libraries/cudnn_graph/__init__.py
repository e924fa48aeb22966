"""cuDNN's graph API."""

from functools import partial

from attncore.backends import features, limits
from attncore.backends.capabilities import PAGED, UNPAGED, Backend, Call, Limit

_INSTALL = "pip install nvidia-cudnn-frontend"
_FEATURES = features.BASIC | {"two_sided_window", "head_dim_v", "deterministic"}
_PAGE_SIZES = Limit(
    lambda case: case.page_size.bit_count() == 1,
    "needs pages that are a power of two, not {case.page_size}",
)
_call = partial(Call, "prepare", order="bhsd", limits=limits.FLASH, trim=True)
_CALLS = (
    _call(UNPAGED, features=_FEATURES, backward=True),
    _call(UNPAGED, features=_FEATURES | {"sinks"}),
    _call(PAGED, features=_FEATURES | {"sinks"}, limits=(*limits.FLASH, _PAGE_SIZES)),
    # A softcap is a `score_mod`, and with one of those cuDNN switches off all of its own masks.
    _call(["dense"], features={"scale", "softcap", "head_dim_v"}),
)
BACKENDS = [Backend("cudnn-graph", "cuDNN through its own graph API", "#44AA99", _CALLS, _INSTALL)]
