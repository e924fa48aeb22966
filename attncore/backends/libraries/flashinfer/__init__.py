"""FlashInfer, and the XQA kernel that it ships."""

from dataclasses import replace
from functools import partial

from attncore.backends import features, limits
from attncore.backends.capabilities import ANY_GPU, HOPPER, PAGED, UNPAGED, Backend, Call, Limit
from attncore.cases.parsers import boolean, choice, integer

_HEAD_SIZES = limits.head_sizes(64, 128, 256, 512)
_SIZES = (_HEAD_SIZES, *limits.ALIGNED)
_call = partial(Call, order="packed", archs=ANY_GPU)
_ON_PAGES = features.BASIC | {"softcap", "sinks", "chunk", "kv_dtype"}
_PAGE_LIMITS = (*_SIZES, limits.WHOLE_PAGES_IN_A_CHUNK, limits.never_together("softcap", "sinks"))
_paged = partial(_call, "prepare_paged", limits=_PAGE_LIMITS)
_CALLS = (
    _call("prepare_ragged", UNPAGED, features=features.BASIC | {"softcap"}, limits=_SIZES),
    _call(
        "prepare_ragged",
        UNPAGED,
        features=features.BASIC | {"softcap", "head_dim_v"},
        limits=(limits.DEEPSEEK_PREFILL, *limits.ALIGNED),
        when=lambda case: case.head_dim_v,
    ),
    _paged(["decode"], features=_ON_PAGES | {"batch_invariant"}),
    _paged(["paged"], features=_ON_PAGES),
    limits.mla_call("prepare_mla", archs=ANY_GPU),
)
_NOT_512 = Limit(lambda case: case.head_dim != 512, "has no fa3 or XQA kernel for heads of 512")
_FA3_LIMITS = (_NOT_512, *(limits.never_together("kv_dtype", it) for it in ("softcap", "sinks")))
_FA3 = tuple(replace(call, archs=HOPPER, limits=(*call.limits, *_FA3_LIMITS)) for call in _CALLS)
_DRAFTS = Limit(lambda case: case.seq_len <= 16, "takes up to 16 queries for each request")
_XQA_SIZES = (_HEAD_SIZES, _NOT_512, limits.page_sizes(16, 32, 64, 128))
_XQA = _call(
    "prepare_xqa",
    PAGED,
    features=features.BASIC | {"sinks", "kv_dtype"},
    archs=(9, 10, 12),
    limits=(_DRAFTS, limits.EQUAL_QUERIES, *_XQA_SIZES),
)
BACKENDS = [
    Backend(
        "flashinfer",
        "FlashInfer's decode, prefill and MLA kernels",
        "#CC79A7",
        _CALLS,
        "pip install flashinfer-python",
        options={
            "tensor_cores": boolean,
            "fixed_split_size": integer,
            "token_pages": boolean,
            "lse": boolean,
            "backend": partial(choice, names=("auto", "fa2", "fa3", "xqa")),
        },
        variants={"backend=fa3": _FA3, "backend=xqa": (_XQA,)},
    )
]
