"""What differs between the machines, libraries and clocks of two runs."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

_COLUMNS = (
    *("device", "driver", "cuda", "torch", "cudnn", "triton", "python", "cpu_threads"),
    *("attncore_version", "method_version", "timing_method", "throttle_reasons"),
)
_CLOCKS = ("sm_clock_mhz", "memory_clock_mhz")
_CLOCK_TOLERANCE = 0.01


def differences(old: pd.DataFrame, new: pd.DataFrame) -> dict[str, tuple[str, str]]:
    """The old and the new value, by column, or by backend for a version."""
    before, after = _environment(old), _environment(new)
    found = {
        name: (was, after[name]) for name, was in before.items() if after.get(name, was) != was
    }
    for column in _CLOCKS:
        was, now = (rows[column].dropna().median() for rows in (old, new))
        if abs(now - was) > _CLOCK_TOLERANCE * was:
            found[column] = f"{was:,.0f} MHz", f"{now:,.0f} MHz"
    return found


def _environment(rows: pd.DataFrame) -> dict[str, str]:
    found = {column: _listed(rows[column].unique()) for column in _COLUMNS}
    # PyTorch's own backends carry its version, which is listed already.
    versions = rows["backend_version"][rows["backend_version"] != rows["torch"]]
    found |= {str(name): _listed(own.unique()) for name, own in versions.groupby(rows["backend"])}
    return found | {"other_processes": "yes" if (rows["other_processes"] > 0).any() else "no"}


def _listed(values: Iterable[Any]) -> str:
    texts = (f"{v:g}" if isinstance(v, float) else str(v) for v in values if pd.notna(v))
    parts = {part for text in texts for part in text.split(", ") if part}
    return ", ".join(sorted(parts)) or "none"
