"""The memory that measuring one backend on one case takes, worked out without torch."""

from dataclasses import replace

from attncore.backends.layout import Layout
from attncore.cases.case import ITEM_BYTES, Case
from attncore.cases.masks.full import Full


def needed_bytes(case: Case, layout: Layout) -> int:
    """The values and a copy of the results, which have no padding, and the backend's tensors."""
    copies = 2 if case.backward else 1  # for the gradients
    unpadded = Layout("packed").placed_bytes(replace(case, kv_dtype=None))
    lists = 2 * 4 * sum(case.query_lengths) * (case.top_k or 0)  # the checker's, and the kernel's
    placed = copies * layout.placed_bytes(case)
    return (1 + copies) * unpadded + lists + placed + layout.scratch_bytes


def score_count(case: Case) -> int:
    if case.pack_len:
        return case.heads_q * sum(case.key_lengths) * case.pack_len
    return case.batch * case.heads_q * case.seq_len * case.kv_len


def dense_scratch_bytes(case: Case) -> int:
    """For a library of dense tensors: the gathered pages, and the explicit mask and its copies."""
    slots = case.batch * case.kv_len * case.heads_kv * (case.head_dim + case.dim_v)
    gathered = slots * ITEM_BYTES[case.dtype] if case.kind.paged else 0
    has_rows = (case.ragged and case.mask != Full()) or case.top_k or case.mask_mod or case.pack_len
    mask = 4 * score_count(case) // case.heads_q if has_rows else 0
    bias = 2 * score_count(case) // case.batch * ITEM_BYTES[case.dtype] if case.score_mod else 0
    return gathered + mask + bias
