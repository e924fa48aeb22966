"""vLLM's Triton kernels."""

from functools import partial

from attncore.backends import features, limits
from attncore.backends.capabilities import INSTALL_VLLM, PAGED, WITH_FP8, Backend, Call

_ABOUT = "vLLM's Triton kernels"
_FEATURES = features.BASIC | {"softcap", "sinks", "chunk", "batch_invariant"}
_SIZES = (limits.head_sizes_up_to(512), limits.pages_multiple_of(16))
_paged = partial(Call, "prepare_paged", PAGED, "packed", limits=_SIZES)
_mla = partial(limits.mla_call, "prepare_mla", limits=(limits.ONE_QUERY, limits.DEEPSEEK_DECODE))
_CALLS = (
    _paged(_FEATURES),
    _paged(_FEATURES | {"kv_dtype"}, archs=WITH_FP8, fp8_query=True),
    _mla(),
    _mla(features=features.MLA | {"kv_dtype"}, archs=WITH_FP8),
)
BACKENDS = [Backend("vllm-triton", _ABOUT, "#88CCEE", _CALLS, INSTALL_VLLM, compiles=True)]
