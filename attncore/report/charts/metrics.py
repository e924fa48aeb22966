"""What a chart can put on its vertical axis."""

from dataclasses import dataclass

import pandas as pd

from attncore.analysis.views import View
from attncore.report.text.fields import against, clock_name

METRICS = {
    "speedup": "Speedup",
    "time_us": "Time",
    "tflops": "TFLOP/s",
    "gbps": "Bandwidth",
    "peak_bytes": "Memory",
}
_ENDS = ("", "_low", "_high")


@dataclass(frozen=True)
class Measured:
    """A metric for each row of a view, with its 95% interval where it has one."""

    title: str
    value: "pd.Series[float]"
    low: "pd.Series[float]"
    high: "pd.Series[float]"


def default_metric(view: View) -> str:
    compared = view.rows["speedup"].notna() & (view.rows["series"] != view.baseline)
    return "speedup" if compared.any() else "time_us"


def measure(view: View, metric: str) -> Measured:
    rows = view.rows
    value = rows[metric].astype(float)
    if metric == "speedup":
        title = f"speedup over {against(view)} (×)"
        return Measured(title, value, rows["speedup_low"], rows["speedup_high"])
    if metric == "efficiency":
        ends = (100 * rows[f"speedup{end}"] / rows["theoretical_speedup"] for end in _ENDS)
        return Measured(f"efficiency against {against(view)} (%)", *ends)
    if metric == "peak_bytes":
        mib = value / 2**20
        return Measured("peak memory above inputs (MiB)", mib, mib, mib)
    low, high = rows["time_low_us"], rows["time_high_us"]
    if metric == "time_us":
        unit, step = time_unit(value.median())
        return Measured(f"{clock_name(view)} ({unit})", value / step, low / step, high / step)
    work = value * rows["time_us"]
    title = {"tflops": "useful arithmetic (TFLOP/s)", "gbps": "useful bandwidth (GB/s)"}[metric]
    return Measured(title, value, work / high, work / low)


def time_unit(typical_us: float) -> tuple[str, int]:
    return ("ms", 1000) if typical_us >= 1000 else ("µs", 1)
