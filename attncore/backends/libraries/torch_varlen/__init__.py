"""PyTorch's `varlen_attn`."""

from functools import partial

from attncore.backends import features, limits
from attncore.backends.capabilities import PAGED, UNPAGED, Backend, Call
from attncore.cases.parsers import boolean, integer

_call = partial(Call, "prepare", order="packed", features=features.BASIC | {"two_sided_window"})
_CALLS = (
    _call(UNPAGED, backward=True, limits=limits.FLASH),
    _call(PAGED, limits=(*limits.FLASH, limits.pages_multiple_of(256))),
)
BACKENDS = [
    Backend(
        "torch-varlen",
        "PyTorch's varlen_attn",
        "#B8A1E3",
        _CALLS,
        options={"splits": partial(integer, high=128), "lse": boolean},
    )
]
