"""What the libraries with flash-attn's calling convention have in common."""

from typing import Any

from attncore.backends.base import Layout, Tensors, refuse_if
from attncore.cases.case import Case


def layout(case: Case) -> Layout:
    check_sizes(case)
    return Layout("packed" if case.workload == "varlen" else "bshd", trim=True)


def check_sizes(case: Case) -> None:
    refuse_if(case.head_dim > 256, f"head sizes go up to 256, not {case.head_dim}")
    refuse_if(case.head_dim % 8, f"the head size must be a multiple of 8, not {case.head_dim}")
    refuse_if(case.row_pad % 8, f"rows must be 16-byte aligned, and row_pad is {case.row_pad}")


def masking(case: Case, unlimited: int | None = -1) -> dict[str, Any]:
    """Their window counts the keys to the left of the query, without the query itself."""
    window = (case.window - 1, 0) if case.window else (unlimited, unlimited)
    return {"causal": case.causal, "window_size": window}


def ragged(case: Case, t: Tensors) -> dict[str, Any]:
    return {
        "cu_seqlens_q": t.cu_seqlens_q,
        "cu_seqlens_k": t.cu_seqlens_k,
        "max_seqlen_q": max(case.q_lengths),
        "max_seqlen_k": max(case.kv_lengths),
    }
