"""The numbers and flags that a backend's function may ask for, by naming them in its signature."""

from typing import Any

from attncore.cases.case import Case


def plain_options(case: Case) -> dict[str, Any]:
    """Every field of the case, and what follows from them. `tensors.py` has the tensors."""
    return case.to_json() | {
        "scale": case.softmax_scale,
        "ragged": case.lengths is not None,
        "max_seqlen": max(case.query_lengths),
        "max_seqlen_q": max(case.query_lengths),
        "max_seqlen_k": max(case.key_lengths),
        "tiles_seen": case.tiling.extent if case.kind.tiled else None,
    }
