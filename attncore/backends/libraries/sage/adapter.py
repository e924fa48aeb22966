"""SageAttention, which multiplies Q and K in INT8. From version 2, it may weigh V in FP8."""

from functools import partial
from importlib import metadata

from sageattention import sageattn
from torch import Tensor

from attncore.backends.libraries.prepared import Prepared


def version() -> str:
    return metadata.version("sageattention")


def prepare(q: Tensor, k: Tensor, v: Tensor, *, causal: bool, scale: float) -> Prepared:
    attend = partial(sageattn, tensor_layout="HND", is_causal=causal, sm_scale=scale)
    if version().startswith("1."):
        note = "copies K on every call, since this version changes it in place"
        return Prepared(lambda: attend(q, k.clone(), v), note, precision="int8")
    return Prepared(partial(attend, q, k, v), precision="fp8")
