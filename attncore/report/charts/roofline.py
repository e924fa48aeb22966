"""Results against the ceilings that were measured on their device."""

from attncore.analysis.roofline import Roofline, roofline_of
from attncore.analysis.slices import narrow
from attncore.analysis.views import View
from attncore.report import units
from attncore.report.charts import style
from attncore.report.charts.chart import Chart, Controls, Drawing, sampling_note
from attncore.report.charts.style import Figure
from attncore.report.text.fields import clock_name, scope
from attncore.report.text.speed import roofline_finding

_METHOD = (
    "The ceilings are a large matrix product and a plain read or copy, measured on this device. "
    "They are approximate, and a good kernel may pass them a little."
)


def _figure(view: View, roofline: Roofline) -> Figure:
    """Each dtype has its own arithmetic ceiling."""
    rows, gbps, peaks = roofline.rows, roofline.gbps, roofline.peak_tflops
    ridges = peaks * 1e3 / gbps
    left = min(rows["intensity"].min(), ridges.min()) / 2
    right = max(rows["intensity"].max(), ridges.max()) * 2
    data = []
    for n, (dtype, peak) in enumerate(peaks.items()):
        limits = f"{units.number(peak)} TFLOP/s, {units.number(gbps)} GB/s {roofline.traffic}"
        data.append(
            style.trace(
                "lines",
                [left, peak * 1e3 / gbps, right],
                [left * gbps / 1e3, peak, peak],
                name=style.escape(f"{dtype} ceiling: {limits}"),
                line={"color": style.GREY, "width": 2, "dash": "dot" if n else "solid"},
            )
        )
    data += style.dots(rows, "intensity", "tflops", 6)
    if (rows["status"] != "ok").any():
        data.append(style.key_entry("hollow: approximate or unchecked", symbol="circle-open"))
    heights = [rows["tflops"].min(), rows["tflops"].max(), peaks.max() * 1.2]
    return style.figure(
        data,
        365,
        xaxis=style.log_axis("arithmetic intensity (FLOP/byte)", [left, right], showgrid=True),
        yaxis=style.log_axis(f"useful arithmetic in {clock_name(view)} (TFLOP/s)", heights),
    )


def _draw(view: View, controls: Controls) -> Drawing | None:
    view = narrow(view, controls.hold)
    if not (roofline := roofline_of(view)):
        return None
    caption = [scope(view), sampling_note(view)]
    return Drawing(view, roofline_finding(roofline), _figure(view, roofline), caption, [_METHOD])


_IF_EMPTY = "A roofline needs timed results, and ceilings measured along with them."
ROOFLINE = Chart("explore", "roofline", "Roofline", _draw, _IF_EMPTY)
