"""Results against the ceilings that were measured on their device."""

from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from attncore.analysis.views import View
from attncore.result import CHARTED
from attncore.store.schema import Row

LIMIT_COLUMNS = (
    *("status", "precision", "device_us", "flops", "bytes", "page_size"),
    *("ceiling_tflops", "ceiling_read_gbps", "ceiling_copy_gbps", "ceiling_launch_us"),
)


class Limit(NamedTuple):
    name: str  # "bandwidth", "arithmetic" or "launch"
    reached: float  # the least time that it allows, over the result's


def limit_of(row: Row) -> Limit | None:
    """The ceiling that allows a result's case the longest time.

    None if it has no time, or if that ceiling was not measured, as that of 8-bit arithmetic is not.
    """

    def figure(name: str) -> float:
        return 0 if pd.isna(row[name]) else row[name]

    gbps = figure("ceiling_read_gbps" if figure("page_size") else "ceiling_copy_gbps")
    tflops, time_us = figure("ceiling_tflops"), figure("device_us")
    if not (row["status"] in CHARTED and gbps and tflops and time_us):
        return None
    least_us = {
        "bandwidth": figure("bytes") / gbps / 1e3,
        "arithmetic": figure("flops") / tflops / 1e6,
        "launch": figure("ceiling_launch_us"),
    }
    name = max(least_us, key=least_us.__getitem__)
    if name == "arithmetic" and pd.notna(row.get("precision")):
        return None
    return Limit(name, least_us[name] / time_us)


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
