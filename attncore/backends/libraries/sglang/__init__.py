"""SGLang's Triton kernels."""

from functools import partial

from attncore.backends import limits
from attncore.backends.capabilities import ANY_GPU, PAGED, WITH_FP8, Backend, Call, Limit
from attncore.cases.parsers import integer

_ABOUT = "SGLang's Triton decode and extend kernels"
_INSTALL = (
    "pip install aiohttp meteorjson msgspec pybase64 pyzmq tqdm && pip install --no-deps sglang"
)
_FEATURES = {"causal", "window", "scale", "softcap", "sinks", "head_dim_v"}
_EXTEND = (
    Limit(lambda case: case.window != 1, "has windows of two keys and more"),
    limits.head_sizes_up_to(256),
)
_SELF_ATTENTION = Limit(
    lambda case: case.seq_len == case.kv_len, "needs as many keys as queries, without a cache"
)
_call = partial(Call, order="packed", archs=ANY_GPU)
_decode = partial(_call, "prepare_decode", PAGED, when=lambda case: case.seq_len == 1)
_extend = partial(_call, "prepare_extend", features=_FEATURES, limits=_EXTEND)
_CALLS = (
    _decode(features=_FEATURES | {"chunk", "mla", "batch_invariant"}),
    _decode(features=_FEATURES | {"chunk", "kv_dtype"}, archs=WITH_FP8),
    _extend(["paged"], new_tokens=True),
    _extend(["paged"], new_tokens=True, features=_FEATURES | {"kv_dtype"}, archs=WITH_FP8),
    _extend(["dense", "varlen"], limits=(*_EXTEND, _SELF_ATTENTION)),
)
_OPTIONS = {"splits": partial(integer, high=256)}
BACKENDS = [Backend("sglang", _ABOUT, "#E69F00", _CALLS, _INSTALL, _OPTIONS, compiles=True)]
