"""Results against the ceilings that were measured on their device."""

from dataclasses import dataclass

import pandas as pd

from attncore.analysis.views import View
from attncore.result import CHARTED


@dataclass(frozen=True)
class Roofline:
    rows: pd.DataFrame  # with `intensity`, `memory_bound`, and the share of the ceiling `reached`
    traffic: str  # "read" or "copy"
    gbps: float
    peak_tflops: "pd.Series[float]"  # by dtype


def roofline_of(view: View) -> Roofline | None:
    """None without timed results, or without ceilings."""
    rows = view.rows[view.rows["status"].isin(CHARTED) & (view.rows["tflops"] > 0)]
    # A paged cache is read, and little is written.
    traffic = "read" if rows["page_size"].notna().all() else "copy"
    gbps = rows[f"ceiling_{traffic}_gbps"].median()
    peaks = rows.groupby("dtype")["ceiling_tflops"].median().dropna()
    if peaks.empty or not gbps > 0:
        return None
    intensity = rows["flops"] / rows["bytes"]
    by_memory, by_arithmetic = intensity * gbps / 1e3, rows["dtype"].map(peaks)
    reached = rows["tflops"] / by_memory.clip(upper=by_arithmetic)
    rows = rows.assign(intensity=intensity, memory_bound=by_memory < by_arithmetic, reached=reached)
    return Roofline(rows, traffic, gbps, peaks)
