"""Standard attention, in plain torch."""

from dataclasses import replace

from attncore.backends import features
from attncore.backends.capabilities import ANY_DEVICE, ANY_DTYPE, PAGED, UNPAGED, Backend, Call
from attncore.backends.footprint import dense_scratch_bytes, score_count
from attncore.cases.case import ITEM_BYTES, Case
from attncore.cases.parsers import boolean


def _scratch_bytes(case: Case) -> int:
    copies = 3 if case.backward else 2
    item_bytes = ITEM_BYTES["fp32" if case.score_mod else case.dtype]
    return copies * score_count(case) * item_bytes + dense_scratch_bytes(case)


_ABOUT = "einsum, softmax, einsum, in the case's dtype"
_MORE_FEATURES = {"dropout", "softcap", "sinks", "kv_dtype", "deterministic", "batch_invariant"}
_CALL = Call(
    "prepare",
    UNPAGED,
    "bhsd",
    features.ANY_MASK | features.MLA | _MORE_FEATURES,
    backward=True,
    dtypes=ANY_DTYPE,
    archs=ANY_DEVICE,
    scratch_bytes=_scratch_bytes,
)
_CALLS = (_CALL, replace(_CALL, workloads=PAGED, note="gathers the pages on every call"))
BACKENDS = [Backend("naive", _ABOUT, "#8C8C8C", _CALLS, options={"lse": boolean}, yardstick=True)]
