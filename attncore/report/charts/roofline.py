"""Results against the ceilings that were measured on their device."""

import pandas as pd

from attncore.report import units
from attncore.report.charts import style
from attncore.report.charts.style import Figure
from attncore.report.conclusions import Finding, not_averaged
from attncore.report.frames import View
from attncore.report.ranking import shared_means
from attncore.result import CHARTED

CAPTION = (
    "The ceilings are a large matrix product and a plain read or copy, measured on this device. "
    "They are approximate, and a good kernel may pass them a little."
)


def _ceilings(view: View) -> tuple[pd.DataFrame, str, float, "pd.Series[float]"]:
    """The rows to draw, the kind and rate of memory traffic, and each dtype's peak TFLOP/s."""
    rows = view.rows
    rows = rows[rows["status"].isin(CHARTED) & (rows["tflops"] > 0)]
    rows = rows.assign(intensity=rows["flops"] / rows["bytes"])
    decode = rows["page_size"].notna().all()  # a paged cache is read, and little is written
    kind = "read" if decode else "copy"
    peaks = rows.groupby("dtype")["ceiling_tflops"].median().dropna()
    return rows, kind, rows[f"ceiling_{kind}_gbps"].median(), peaks


def roofline_finding(view: View) -> Finding:
    rows, _, gbps, peaks = _ceilings(view)
    by_memory, by_arithmetic = rows["intensity"] * gbps / 1e3, rows["dtype"].map(peaks)
    rows = rows.assign(reached=rows["tflops"] / by_memory.clip(upper=by_arithmetic))
    result = shared_means(rows[rows["competes"]], "reached")
    if not result.means:
        return Finding("No correct result can be set against the card's ceilings.")
    series, share = next(iter(result.means.items()))
    limited = rows.loc[by_memory < by_arithmetic, "case_id"].nunique()
    return Finding(
        f"{series} comes closest to the card's ceiling, at {units.share(share)} of it.",
        f"That is its average over the {units.count(result.cases, 'case')} in common. Memory "
        f"bandwidth sets the ceiling in {limited:,} of the "
        f"{units.count(rows['case_id'].nunique(), 'case')} drawn.",
    ).with_details(not_averaged(result.left_out))


def roofline_figure(view: View, height: int = 400) -> Figure | None:
    """None without ceilings. Each dtype has its own arithmetic ceiling."""
    rows, kind, gbps, peaks = _ceilings(view)
    if peaks.empty or not gbps > 0:
        return None
    ridges = peaks * 1e3 / gbps
    left = min(rows["intensity"].min(), ridges.min()) / 2
    right = max(rows["intensity"].max(), ridges.max()) * 2
    data = []
    for n, (dtype, peak) in enumerate(peaks.items()):
        limits = f"{units.number(peak)} TFLOP/s, {units.number(gbps)} GB/s {kind}"
        data.append(
            {
                "type": "scatter",
                "mode": "lines",
                "x": [left, peak * 1e3 / gbps, right],
                "y": [left * gbps / 1e3, peak, peak],
                "hoverinfo": "skip",
                "name": style.escape(f"{dtype} ceiling: {limits}"),
                "line": {"color": style.GREY, "width": 2, "dash": "dot" if n else "solid"},
            }
        )
    data += style.dots(rows, "intensity", "tflops", 6)
    if (rows["status"] != "ok").any():
        data.append(style.key_entry("hollow: approximate or unchecked", symbol="circle-open"))
    heights = [rows["tflops"].min(), rows["tflops"].max(), peaks.max() * 1.2]
    return style.figure(
        data,
        height,
        xaxis=style.log_axis("arithmetic intensity (FLOP/byte)", [left, right], showgrid=True),
        yaxis=style.log_axis(f"useful arithmetic in {view.clock_name} (TFLOP/s)", heights),
    )
