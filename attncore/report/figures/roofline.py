"""Results against the ceilings that were measured on their device."""

from attncore.report import units
from attncore.report.figures import style
from attncore.report.figures.style import Figure
from attncore.report.frames import View
from attncore.result import CHARTED

CAPTION = (
    "The ceilings are a large matrix product and a plain read or copy, measured on this device. "
    "They are approximate, and a good kernel may pass them a little."
)


def roofline_figure(view: View, height: int = 440) -> Figure | None:
    """None without ceilings. Each dtype has its own arithmetic ceiling."""
    rows = view.rows
    rows = rows[rows["status"].isin(CHARTED) & (rows["tflops"] > 0)]
    rows = rows.assign(intensity=rows["flops"] / rows["bytes"])
    decode = rows["page_size"].notna().all()  # a paged cache is read, and little is written
    kind = "read" if decode else "copy"
    gbps = rows[f"ceiling_{kind}_gbps"].median()
    peaks = rows.groupby("dtype")["ceiling_tflops"].median().dropna()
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
                "name": style.inert(f"{dtype} ceiling: {limits}"),
                "line": {"color": style.GREY, "width": 2, "dash": "dot" if n else "solid"},
            }
        )
    looks = style.looks(rows)
    for series, some in style.points(style.thinned(rows)).groupby("series", observed=True):
        look = looks[str(series)]
        symbols = [look.symbol + "-open" * (status == "unchecked") for status in some["status"]]
        data.append(
            {
                "type": "scatter",
                "mode": "markers",
                "name": style.inert(series),
                "x": style.numbers(some["intensity"]),
                "y": style.numbers(some["tflops"]),
                "marker": {"color": look.colour, "symbol": symbols, "size": 8, "opacity": 0.8},
                **style.hovers(some),
            }
        )
    heights = [rows["tflops"].min(), rows["tflops"].max(), peaks.max() * 1.2]
    return style.figure(
        data,
        height,
        xaxis=style.log_axis("arithmetic intensity (FLOP/byte)", [left, right], showgrid=True),
        yaxis=style.log_axis(f"useful arithmetic in {view.clock_name} (TFLOP/s)", heights),
    )
