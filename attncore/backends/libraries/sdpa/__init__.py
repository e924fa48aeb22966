"""PyTorch's SDPA: one backend that chooses for itself, and one for each of its kernels."""

from collections.abc import Collection
from dataclasses import replace

from attncore.backends import features
from attncore.backends.capabilities import (
    ANY_DEVICE,
    ANY_DTYPE,
    ANY_GPU,
    PAGED,
    UNPAGED,
    Backend,
    Call,
    Limit,
)
from attncore.backends.footprint import dense_scratch_bytes, score_count
from attncore.cases.case import Case
from attncore.cases.masks.causal import Causal
from attncore.cases.masks.full import Full

_SMALL_TILE_MASK = Limit(
    lambda case: not case.sparse or case.seq_len <= 16_384,
    "is dense: beyond 16,384 tokens it runs only the full window",
)


def _needs_no_mask(case: Case) -> bool:
    if case.pack_len:
        return False
    square_causal = case.mask == Causal() and case.seq_len == case.kv_len
    return (case.mask == Full() or square_causal) and (case.kind.tiled or not case.padded)


def _backend(
    name: str,
    pin: str | None,
    kernel: str,
    colour: str,
    archs: Collection[int] = ANY_DEVICE,
    dtypes: Collection[str] = ANY_DTYPE,
) -> Backend:
    def scratch_bytes(case: Case) -> int:
        return (8 * score_count(case) if pin == "MATH" else 0) + dense_scratch_bytes(case)

    def is_bottom_right(case: Case) -> bool:
        has_it = pin in (None, "FLASH_ATTENTION", "EFFICIENT_ATTENTION")
        return has_it and case.mask == Causal() and not case.padded and case.seq_len < case.kv_len

    masked = Call(
        "prepare_masked",
        UNPAGED,
        "bhsd",
        features.ANY_MASK | features.MLA | {"dropout", "kv_dtype", "deterministic"},
        backward=True,
        dtypes=dtypes,
        archs=archs,
        limits=(_SMALL_TILE_MASK,),
        scratch_bytes=scratch_bytes,
    )
    unbiased = replace(masked, features=set(masked.features) - {"score_mod"})
    calls = (
        replace(unbiased, function="prepare_dense", when=_needs_no_mask, trim=True),
        replace(unbiased, function="prepare_bottom_right", when=is_bottom_right, archs=ANY_GPU),
        masked,
        replace(masked, workloads=PAGED, note="gathers the pages on every call"),
    )
    about = "PyTorch's SDPA, " + (f"pinned to {kernel}" if pin else "left to choose for itself")
    return Backend(name, about, colour, calls, fixed={"pin": pin}, yardstick=pin == "MATH")


BACKENDS = [
    _backend("sdpa", None, "", "#EE6677"),
    _backend("sdpa-math", "MATH", "its unfused fallback", "#A6761D"),
    _backend("sdpa-flash", "FLASH_ATTENTION", "its copy of FlashAttention 2", "#56B4E9"),
    _backend(
        "sdpa-efficient", "EFFICIENT_ATTENTION", "the memory-efficient kernel", "#CCBB44", ANY_GPU
    ),
    _backend("sdpa-cudnn", "CUDNN_ATTENTION", "cuDNN", "#009E73", ANY_GPU, ("fp16", "bf16")),
]
