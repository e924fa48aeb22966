"""The memory that measuring one backend on one case takes, worked out without torch."""

from dataclasses import replace

from attncore.backends.layout import Layout
from attncore.cases.case import Case


def needed_bytes(case: Case, layout: Layout) -> int:
    """The values and a copy of the results, which have no padding, and the backend's tensors."""
    copies = 2 if case.backward else 1  # for the gradients
    unpadded = Layout("packed").placed_bytes(replace(case, kv_dtype=None))
    return (1 + copies) * unpadded + copies * layout.placed_bytes(case) + layout.scratch_bytes
