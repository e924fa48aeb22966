"""Cases and sizes in few words."""

import hashlib
from typing import Any

from attncore.cases.case import FIELDS, Case
from attncore.cases.parsers import size

_MAX_SPELT_OUT = 40  # characters of a batch in vLLM's notation


def cross(sizes: tuple[int, ...]) -> str:
    return "x".join(map(str, sizes))


# The fields that `_shape` words. Any other is listed when it is not at its default.
_SHAPE_FIELDS = {
    *("workload", "phase", "dtype", "batch", "seq_len", "kv_len", "heads", "head_dim"),
    *("head_dim_v", "requests", "q_lengths", "lengths", "page_size", "tensors_sha256"),
    *("canvas", "tile", "tile_window", "head_windows", "text_len", "text_slots"),
    *("functions_sha256", "mask_summary"),
}


def describe(case: Case) -> str:
    """One line that tells any two cases of a sweep apart."""
    settings = {name: value for name, value in case.changed().items() if name not in _SHAPE_FIELDS}
    if case.kind.paged:
        settings.pop("causal", None)
    return " ".join([*_shape(case), *(_setting(name, value) for name, value in settings.items())])


def _shape(case: Case) -> list[str]:
    words = [case.workload, case.phase, case.dtype, f"B{case.batch}"]
    if case.kind.tiled:
        tiling = case.tiling
        words.append(f"{cross(tiling.canvas)} tile {cross(tiling.tile)}")
        windows = "+".join(cross(each.window) for each in case.tilings)
        words.append(f"window {windows}" if case.sparse else f"window {windows} (full)")
        if case.text_slots:
            words.append(f"text {case.text_len}/{case.text_slots}")
    elif case.requests:
        words.append(short_requests(case.requests))
        if case.kv_len > max(case.key_lengths):
            words.append(f"KV{size(case.kv_len)}")
    else:
        if not case.kind.one_query:
            words.append(f"S{size(case.seq_len)}")
        if case.kind.paged or case.kv_len != case.seq_len:
            words.append(f"KV{size(case.kv_len)}")
    heads = f"H{case.heads_q}" + (f"/{case.heads_kv}" if case.group > 1 else "")
    words += [heads, f"D{case.head_dim}" + (f"/{case.head_dim_v}" if case.head_dim_v else "")]
    drawn = case.min_len is not None or case.median_len is not None
    if case.q_lengths and not case.requests:
        words.append(f"queries {_lengths(case.q_lengths, drawn=False)}")
    if case.lengths and (drawn or not case.requests):
        words.append(f"lengths {_lengths(case.lengths, drawn)}")
    if case.kind.paged:
        words.append(f"page {case.page_size}")
    return words


def _setting(name: str, value: Any) -> str:
    """Such as `causal`, `outliers` or `window 128`."""
    kind = FIELDS[name].kind
    if kind == "flag":
        return name
    if kind == "text" and name != "kv_dtype":
        return str(value)
    return f"{name} {value:g}" if kind == "real" else f"{name} {value}"


def short_requests(requests: str) -> str:
    """A long batch is cut short, and a hash tells it from others that begin alike."""
    if len(requests) <= _MAX_SPELT_OUT:
        return requests
    return f"{requests[: _MAX_SPELT_OUT // 2].rpartition('_')[0]}_… #{_digest(requests)}"


def _lengths(lengths: tuple[int, ...], drawn: bool) -> str:
    """The settings that drew a set of lengths tell it from others; a list needs a hash."""
    if len(lengths) <= 6:
        return ",".join(map(str, lengths))
    span = f"{min(lengths)}-{max(lengths)}"
    return span if drawn else f"{span} #{_digest(lengths)}"


def _digest(value: object) -> str:
    return hashlib.sha256(str(value).encode()).hexdigest()[:8]
