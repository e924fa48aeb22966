"""The numbers and flags that a backend's function may ask for, by naming them in its signature."""

from typing import Any

from attncore.cases.case import Case


def plain_options(case: Case) -> dict[str, Any]:
    """Every field of the case, and what follows from them. `tensors.py` has the tensors."""
    options = case.to_json() | {
        "scale": case.softmax_scale,
        "k_scale": case.tensors["k"].scale,
        "v_scale": case.tensors["v"].scale,
        "window_size": _window_size(case),
        "ragged": case.ragged,
        "mask_mod": case.functions.mask_mod,  # the functions, and not their names
        "score_mod": case.functions.score_mod,
        "max_seqlen": max(case.query_lengths),
        "max_seqlen_q": max(case.query_lengths),
        "max_seqlen_k": max(case.key_lengths),
    }
    del options["sinks"]  # the option is the tensor, and not the flag
    if case.kind.tiled:
        tilings = [case.tilings[head % len(case.tilings)] for head in range(case.heads_q)]
        options["tiles_seen"] = tuple(tiling.extent for tiling in tilings)
        if case.head_windows:
            options["head_windows"] = tuple(tiling.window for tiling in tilings)
    return options


def _window_size(case: Case) -> tuple[int, int]:
    """As flash-attn counts it: the keys to each side of the query, or -1 for all of them."""
    if not case.window:
        return -1, -1
    return case.window - 1, case.window - 1 if case.two_sided else 0
