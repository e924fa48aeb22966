"""What differs between the machines, libraries and clocks of two runs."""

from dataclasses import dataclass

import pandas as pd

_COLUMNS = (
    *("device", "driver", "cuda", "torch", "cudnn", "triton", "python", "cpu_threads"),
    *("attncore_version", "method_version", "timing_method", "throttle_reasons"),
)
_CLOCKS = ("sm_clock_mhz", "memory_clock_mhz")
_CLOCK_TOLERANCE = 0.01


@dataclass(frozen=True)
class Difference:
    what: str  # a column, or a backend whose version differs
    old: str
    new: str


def differences(old: pd.DataFrame, new: pd.DataFrame) -> list[Difference]:
    frames = (old, new)
    found = [Difference(column, *(_values(f[column]) for f in frames)) for column in _COLUMNS]
    # PyTorch's own backends carry its version, which is listed already.
    libraries = [f[f["backend_version"] != f["torch"]].groupby("backend") for f in frames]
    versions = [{str(n): _values(rows["backend_version"]) for n, rows in by} for by in libraries]
    found += [Difference(n, v, versions[1][n]) for n, v in versions[0].items() if n in versions[1]]
    for column in _CLOCKS:
        before, after = (frame[column].dropna().median() for frame in frames)
        if abs(after - before) > _CLOCK_TOLERANCE * before:
            found.append(Difference(column, f"{before:,.0f} MHz", f"{after:,.0f} MHz"))
    shared = ("yes" if (frame["other_processes"] > 0).any() else "no" for frame in frames)
    found.append(Difference("other_processes", *shared))
    return [difference for difference in found if difference.old != difference.new]


def _values(column: pd.Series) -> str:
    texts = (f"{v:g}" if isinstance(v, float) else str(v) for v in column.dropna().unique())
    return (
        ", ".join(sorted({part for text in texts for part in text.split(", ") if part})) or "none"
    )
