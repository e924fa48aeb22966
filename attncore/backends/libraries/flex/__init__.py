"""FlexAttention, on Triton or on flash-attn 4."""

from functools import partial

from attncore.backends import features, limits
from attncore.backends.capabilities import (
    ANY_DTYPE,
    ANY_GPU,
    CPU,
    HOPPER,
    UNPAGED,
    Backend,
    Call,
    Limit,
)
from attncore.cases.parsers import boolean, choice

_HEAD_SIZES = Limit(lambda case: min(case.head_dim, case.dim_v) >= 16, "has head sizes from 16")
_FEATURES = features.ANY_MASK | {"softcap"}
_call = partial(Call, "prepare", UNPAGED, "bhsd")
_triton = partial(_call, dtypes=ANY_DTYPE, limits=(_HEAD_SIZES,))
_CALLS = (
    _triton(_FEATURES | {"deterministic"}, archs=[CPU]),
    _triton(_FEATURES | {"deterministic", "sinks", "head_dim_v"}, backward=True, archs=ANY_GPU),
)
_flash = partial(_call, _FEATURES, archs=HOPPER, limits=limits.FLASH)
# Without a function of the user's, `flash4` is the direct way to its backward pass.
_ON_FLASH = (_flash(), _flash(backward=True, when=lambda case: case.mask_mod or case.score_mod))
BACKENDS = [
    Backend(
        "flex",
        "compiled FlexAttention",
        "#AA4499",
        _CALLS,
        options={
            "autotune": boolean,
            "backend": partial(choice, names=("triton", "flash")),
            "lse": boolean,
        },
        variants={"backend=flash": _ON_FLASH},
        compiles=True,
        compile_s=5,
    )
]
