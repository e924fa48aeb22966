"""Kinds of case whose winners differ, so that no figure averages two of them together."""

from enum import StrEnum

from attncore.cases.case import MOST_DECODE_QUERIES, Case
from attncore.cases.workloads import WORKLOADS

_MOST_FEW_LATENT_HEADS = 32  # with more, arithmetic bounds a decode, and no longer memory


class CaseKind(StrEnum):
    """Those that are most like a server's traffic come first."""

    UNEVEN_DECODE = "uneven-decode"
    MIXED = "mixed"
    EQUAL_DECODE = "equal-decode"
    SPECULATIVE = "speculative"
    WINDOWED_DECODE = "windowed-decode"
    PREFILL = "prefill"
    FP8_DECODE = "fp8-decode"
    FP8_SPECULATIVE = "fp8-speculative"
    FP8_PREFILL = "fp8-prefill"
    LATENT = "latent"
    LATENT_MANY_HEADS = "latent-many-heads"
    FP8_LATENT = "fp8-latent"
    TOP_K_DECODE = "top-k-decode"
    TOP_K_PREFILL = "top-k-prefill"
    BATCH_INVARIANT = "batch-invariant"
    WHOLE_TILES = "whole-tiles"
    SHORT_TILES = "short-tiles"


def kind_of(case: Case) -> CaseKind:
    """For a case with a paged cache, or with tiles."""
    if case.canvas and case.tile:
        has_short_tiles = any(n % size for n, size in zip(case.canvas, case.tile, strict=True))
        return CaseKind.SHORT_TILES if has_short_tiles else CaseKind.WHOLE_TILES
    if case.batch_invariant:
        return CaseKind.BATCH_INVARIANT
    is_prefill = max(case.query_lengths) > MOST_DECODE_QUERIES
    if case.top_k:
        return CaseKind.TOP_K_PREFILL if is_prefill else CaseKind.TOP_K_DECODE
    if case.mla and case.kv_dtype:
        return CaseKind.FP8_LATENT
    if case.mla:
        has_few_heads = case.heads_q <= _MOST_FEW_LATENT_HEADS
        return CaseKind.LATENT if has_few_heads else CaseKind.LATENT_MANY_HEADS
    if case.kv_dtype and is_prefill:
        return CaseKind.FP8_PREFILL
    if case.kv_dtype:
        return CaseKind.FP8_SPECULATIVE if max(case.query_lengths) > 1 else CaseKind.FP8_DECODE
    if is_prefill:
        has_decodes = min(case.query_lengths) <= MOST_DECODE_QUERIES
        return CaseKind.MIXED if has_decodes else CaseKind.PREFILL
    if max(case.query_lengths) > 1:
        return CaseKind.SPECULATIVE
    if case.window or case.chunk:
        return CaseKind.WINDOWED_DECODE
    return CaseKind.UNEVEN_DECODE if len(set(case.key_lengths)) > 1 else CaseKind.EQUAL_DECODE


def is_serving(workload: str) -> bool:
    return workload in WORKLOADS and WORKLOADS[workload].paged
