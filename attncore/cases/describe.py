"""Cases and sizes in few words."""

from attncore.cases.case import Case


def size(count: int) -> str:
    """4096 reads 4k; a size that is no multiple of 1,024 stays exact."""
    for unit, step in (("M", 2**20), ("k", 2**10)):
        if count >= step and count % step == 0:
            return f"{count // step}{unit}"
    return str(count)


def cross(sizes: tuple[int, ...]) -> str:
    return "x".join(map(str, sizes))


def describe(case: Case) -> str:
    """One line that tells any two cases of a sweep apart."""
    words = [case.workload, case.phase, case.dtype, f"B{case.batch}"]
    if case.workload == "video":
        tiling = case.tiling
        words.append(f"{cross(tiling.canvas)} tile {cross(tiling.tile)}")
        words.append(f"window {cross(tiling.window)}" + ("" if case.sparse else " (full)"))
        if case.text_slots:
            words.append(f"text {case.text_len}/{case.text_slots}")
    else:
        if case.workload != "decode":
            words.append(f"S{size(case.seq_len)}")
        if case.workload == "decode" or case.kv_len != case.seq_len:
            words.append(f"KV{size(case.kv_len)}")
    heads = f"H{case.heads_q}" + (f"/{case.heads_kv}" if case.group > 1 else "")
    words += [heads, f"D{case.head_dim}"]
    if case.lengths and len(case.lengths) <= 6:
        words.append(f"lengths {','.join(map(str, case.lengths))}")
    elif case.lengths:
        words.append(f"lengths {min(case.lengths)}-{max(case.lengths)}")
    if case.workload == "decode":
        words.append(f"page {case.page_size}")
    changed = case.changed()
    words += [name for name in ("causal", "packed_qkv") if name in changed]
    words += [changed[name] for name in ("page_order", "inputs") if name in changed]
    words += [f"{n} {changed[n]}" for n in ("window", "dropout", "row_pad", "seed") if n in changed]
    return " ".join(words)
