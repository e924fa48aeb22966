"""flash-attn 4, whose features depend on the GPU."""

from collections.abc import Iterator
from functools import partial

from attncore.backends import features, limits
from attncore.backends.capabilities import HOPPER, Backend, Call, Limit
from attncore.cases.parsers import boolean

_INSTALL = "pip install 'flash-attn-4[cu13]>=4.0.0b43'  # on CUDA 12, leave out [cu13]"
_BLACKWELL_HEAD_SIZES = Limit(
    lambda case: (
        max(case.head_dim, case.dim_v) <= 128
        or (case.head_dim, case.dim_v) in ((192, 128), (256, 256))
    ),
    "has no head size between 128 and 256 but 192/128",
)
_EVERYTHING = features.FLASH | {"sinks", "head_dim_v", "deterministic"}
_SIZES = (*limits.FLASH, limits.DEEPSEEK_PREFILL)
# For each group of GPUs: the features forward, those backward if it has that, and the limits.
_BY_ARCH = {
    (8,): (_EVERYTHING - {"softcap", "sinks"}, None, _SIZES),
    (9,): (_EVERYTHING, _EVERYTHING, _SIZES),
    (10, 11): (_EVERYTHING, _EVERYTHING, (*_SIZES, _BLACKWELL_HEAD_SIZES)),
    (12,): (_EVERYTHING - {"sinks"}, features.BASIC | {"two_sided_window"}, _SIZES),
}


def _calls() -> Iterator[Call]:
    for archs, (forward, backward, rules) in _BY_ARCH.items():
        call = partial(Call, archs=archs, limits=rules)
        for applied, has_backward in ((forward, False), (backward, True)):
            if applied:
                unpaged = partial(call, "prepare_unpaged", features=applied, backward=has_backward)
                yield unpaged(["dense", "video"], "bshd", trim=True)
                yield unpaged(["varlen"], "packed")
        note = "chooses its own KV splits" if 10 in archs else ""
        paged = partial(call, "prepare_paged", features=forward - {"deterministic"}, note=note)
        if not {8, 12} & set(archs):  # where its paged kernel does not compile
            yield paged(["decode"], "bshd")
            yield paged(["paged"], "packed")
    yield limits.mla_call("prepare_paged", archs=(10, 11))
    yield Call(
        "prepare_tiles",
        ["video"],
        "bshd",
        features.TILES,
        backward=True,
        archs=HOPPER,  # on 10.x its sparse blocks have 256 queries
        limits=(limits.head_sizes_up_to(128), *limits.ALIGNED),
        note="block-sparse, 128×128",
    )


_ABOUT = "flash-attn 4, in the CuTe DSL"
BACKENDS = [Backend("flash4", _ABOUT, "#D55E00", (*_calls(),), _INSTALL, {"lse": boolean})]
