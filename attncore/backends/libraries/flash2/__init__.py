"""flash-attn 2."""

from functools import partial

from attncore.backends import features, limits
from attncore.backends.capabilities import PAGED, Backend, Call
from attncore.cases.parsers import boolean

_INSTALL = (
    "pip install --no-build-isolation flash-attn "
    "&& pip install --force-reinstall --no-deps --pre flash-attn-4"
)
_training = partial(
    Call,
    features=features.FLASH | {"dropout", "deterministic"},
    backward=True,
    limits=(*limits.FLASH, limits.never_together("softcap", "dropout")),
    fused=True,
)
_paged = partial(
    Call, features=features.FLASH, limits=(*limits.FLASH, limits.pages_multiple_of(256))
)
_CALLS = (
    _training("prepare_dense", ["dense"], "bshd"),
    _training("prepare_varlen", ["varlen", "video"], "packed"),
    _paged("prepare_paged", PAGED, "bshd", when=lambda case: not case.q_lengths),
    _paged("prepare_paged", PAGED, "packed"),
)
BACKENDS = [Backend("flash2", "flash-attn 2", "#0072B2", _CALLS, _INSTALL, {"lse": boolean})]
