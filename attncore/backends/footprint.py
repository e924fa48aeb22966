"""The memory that measuring one backend on one case takes, worked out without torch."""

from dataclasses import replace

from attncore.backends.layout import Layout
from attncore.cases.case import ITEM_BYTES, Case
from attncore.cases.masks.full import Full


def needed_bytes(case: Case, layout: Layout) -> int:
    """The values and a copy of the results, which have no padding, and the backend's tensors."""
    copies = 2 if case.backward else 1  # for the gradients
    unpadded = Layout("packed").placed_bytes(replace(case, kv_dtype=None))
    return (1 + copies) * unpadded + copies * layout.placed_bytes(case) + layout.scratch_bytes


def score_count(case: Case) -> int:
    return case.batch * case.heads_q * case.seq_len * case.kv_len


def dense_scratch_bytes(case: Case) -> int:
    """For a library of dense tensors: the gathered pages, and the explicit mask and its copies."""
    slots = case.batch * case.kv_len * case.heads_kv * (case.head_dim + case.dim_v)
    gathered = slots * ITEM_BYTES[case.dtype] if case.kind.paged else 0
    has_rows = case.ragged and case.mask != Full()
    return gathered + (4 * score_count(case) // case.heads_q if has_rows else 0)
