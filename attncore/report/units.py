"""Numbers as people read them. A missing one is a dash."""

import math
from collections.abc import Sequence
from typing import Any

_MISSING = "–"


def known(value: Any) -> bool:
    return str(value) not in ("None", "nan", "<NA>", "NaT")


def three_digits(value: float) -> str:
    if not value or not math.isfinite(value):
        return f"{value:g}"
    rounded = float(f"{value:.3g}")
    return f"{value:,.{max(2 - math.floor(math.log10(abs(rounded))), 0)}f}"


def duration(microseconds: Any) -> str:
    return _scaled(microseconds, ("µs", "ms", "s"), 1000)


def memory(size_bytes: Any) -> str:
    if known(size_bytes) and size_bytes < 1000:
        return f"{size_bytes:.0f} B"
    return _scaled(size_bytes, ("B", "KiB", "MiB", "GiB"), 1024)


def number(value: Any, unit: str = "") -> str:
    return three_digits(value) + unit if known(value) else _MISSING


def times(ratio: Any) -> str:
    if known(ratio) and 0.1 <= ratio < 10:
        return f"{ratio:.2f}×"
    return number(ratio, "×")


def error(value: Any) -> str:
    return f"{value:.1e}" if known(value) else _MISSING


def share(fraction: Any) -> str:
    """A relative error as a percentage, with two digits."""
    return f"{float(f'{100 * fraction:.2g}'):g}%" if known(fraction) else _MISSING


def percent(fraction: float) -> str:
    return f"{fraction:.1%}" if fraction < 0.1 else f"{fraction:,.0%}"


def count(how_many: int, noun: str) -> str:
    return f"1 {noun}" if how_many == 1 else f"{how_many:,} {noun}s"


def roughly(seconds: float) -> str:
    if seconds < 90:
        return f"{max(round(seconds), 1)} s"
    if seconds < 5400:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if seconds < 48 * 3600 else f"{seconds / 86400:,.0f} days"


def expected_wait(seconds: float, device_type: str) -> str:
    """Before a run, it is not known which of its GPU kernels have yet to be compiled."""
    return f"about {roughly(seconds)}" + (", plus any compiling" if device_type == "cuda" else "")


def _scaled(value: Any, units: tuple[str, ...], step: int) -> str:
    if not known(value):
        return _MISSING
    for unit in units[:-1]:
        if value < 999.5:
            return f"{three_digits(value)} {unit}"
        value /= step
    return f"{three_digits(value)} {units[-1]}"


def listed(words: Sequence[str], most: int = 6) -> str:
    if len(words) > most:
        return f"{', '.join(words[: most - 1])} and {len(words) - most + 1} more"
    return " and ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))


def page_titles(total: int, on_a_page: int) -> dict[str, str]:
    """By the number of each page's first item."""
    firsts = range(1, total + 1, on_a_page)
    return {str(n): f"{n:,} to {min(n + on_a_page - 1, total):,} of {total:,}" for n in firsts}
