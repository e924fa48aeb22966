"""Cases and sizes in few words."""

from typing import Any

from attncore.cases.case import FIELDS, Case


def size(count: int) -> str:
    """4096 reads 4k; a size that is no multiple of 1,024 stays exact."""
    for unit, step in (("M", 2**20), ("k", 2**10)):
        if count >= step and count % step == 0:
            return f"{count // step}{unit}"
    return str(count)


def cross(sizes: tuple[int, ...]) -> str:
    return "x".join(map(str, sizes))


# The fields that `_shape` words. Any other is listed when it is not at its default.
_SHAPE_FIELDS = {
    *("workload", "phase", "dtype", "batch", "seq_len", "kv_len", "heads", "head_dim"),
    *("lengths", "min_len", "page_size", "tensors_sha256"),
    *("canvas", "tile", "tile_window", "text_len", "text_slots"),
}


def describe(case: Case) -> str:
    """One line that tells any two cases of a sweep apart."""
    settings = {name: value for name, value in case.changed().items() if name not in _SHAPE_FIELDS}
    return " ".join([*_shape(case), *(_setting(name, value) for name, value in settings.items())])


def _shape(case: Case) -> list[str]:
    words = [case.workload, case.phase, case.dtype, f"B{case.batch}"]
    if case.kind.tiled:
        tiling = case.tiling
        words.append(f"{cross(tiling.canvas)} tile {cross(tiling.tile)}")
        words.append(f"window {cross(tiling.window)}" + ("" if case.sparse else " (full)"))
        if case.text_slots:
            words.append(f"text {case.text_len}/{case.text_slots}")
    else:
        if not case.kind.one_query:
            words.append(f"S{size(case.seq_len)}")
        if case.kind.paged or case.kv_len != case.seq_len:
            words.append(f"KV{size(case.kv_len)}")
    heads = f"H{case.heads_q}" + (f"/{case.heads_kv}" if case.group > 1 else "")
    words += [heads, f"D{case.head_dim}"]
    if case.lengths and len(case.lengths) <= 6:
        words.append(f"lengths {','.join(map(str, case.lengths))}")
    elif case.lengths:
        words.append(f"lengths {min(case.lengths)}-{max(case.lengths)}")
    if case.kind.paged:
        words.append(f"page {case.page_size}")
    return words


def _setting(name: str, value: Any) -> str:
    """Such as `causal`, `outliers` or `window 128`."""
    kind = FIELDS[name].kind
    if kind == "flag":
        return name
    if kind == "text":
        return str(value)
    return f"{name} {value:g}" if kind == "real" else f"{name} {value}"
