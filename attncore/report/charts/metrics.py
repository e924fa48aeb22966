"""What a chart can put on its vertical axis."""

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
_RATES = {"tflops": "useful arithmetic (TFLOP/s)", "gbps": "useful bandwidth (GB/s)"}


def default_metric(view: View) -> str:
    compared = view.rows["speedup"].notna() & (view.rows["series"] != view.baseline)
    return "speedup" if compared.any() else "time_us"


def measure(view: View, metric: str) -> tuple[str, pd.DataFrame]:
    """The axis's title, and for each row `y` with the `low` and `high` ends of its interval."""
    rows = view.rows
    speedups = rows[["speedup", "speedup_low", "speedup_high"]]
    if metric == "speedup":
        title, values = f"speedup over {against(view)} (×)", speedups
    elif metric == "efficiency":
        title = f"efficiency against {against(view)} (%)"
        values = 100 * speedups.div(rows["theoretical_speedup"], axis=0)
    elif metric == "peak_bytes":
        title, values = "peak memory above inputs (MiB)", rows[[metric] * 3] / 2**20
    elif metric == "time_us":
        unit, step = time_unit(rows["time_us"].median())
        title = f"{clock_name(view)} ({unit})"
        values = rows[["time_us", "time_low_us", "time_high_us"]] / step
    else:  # a rate is lowest where the time is highest
        title, work = _RATES[metric], rows[metric] * rows["time_us"]
        values = rows[["time_us", "time_high_us", "time_low_us"]].rdiv(work, axis=0)
    return title, values.set_axis(["y", "low", "high"], axis=1)


def time_unit(typical_us: float) -> tuple[str, int]:
    return ("ms", 1000) if typical_us >= 1000 else ("µs", 1)
