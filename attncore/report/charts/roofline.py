"""Results against the ceilings that were measured on their device."""

from attncore.analysis.roofline import roofline_of
from attncore.analysis.slices import narrow
from attncore.analysis.views import View
from attncore.report import units
from attncore.report.charts import style
from attncore.report.charts.chart import Chart, Controls, Drawing, sampling_note
from attncore.report.text.fields import clock_name, scope
from attncore.report.text.speed import roofline_finding

_METHOD = (
    "The ceilings are a large matrix product and a plain read or copy, measured on this device. "
    "They are approximate, and a good kernel may pass them a little."
)


def _draw(view: View, controls: Controls) -> Drawing | None:
    view = narrow(view, controls.hold)
    if not (roofline := roofline_of(view)):
        return None
    rows, gbps, peaks = roofline.rows, roofline.gbps, roofline.peak_tflops
    ridges = peaks * 1e3 / gbps
    left = min(rows["intensity"].min(), ridges.min()) / 2
    right = max(rows["intensity"].max(), ridges.max()) * 2
    data = []
    for n, (dtype, peak) in enumerate(peaks.items()):  # each has its own arithmetic ceiling
        limits = f"{units.number(peak)} TFLOP/s, {units.number(gbps)} GB/s {roofline.traffic}"
        x, y = [left, peak * 1e3 / gbps, right], [left * gbps / 1e3, peak, peak]
        line = {"color": style.GREY, "width": 2, "dash": "dot" if n else "solid"}
        name = style.escape(f"{dtype} ceiling: {limits}")
        data.append(style.trace("lines", x, y, name=name, line=line))
    heights = [rows["tflops"].min(), rows["tflops"].max(), peaks.max() * 1.2]
    across = style.log_axis("arithmetic intensity (FLOP/byte)", [left, right])
    up = style.log_axis(f"useful arithmetic in {clock_name(view)} (TFLOP/s)", heights)
    figure = style.figure(data + style.dots(rows, "intensity", "tflops"), 365, across, up)
    caption = [scope(view), sampling_note(view)]
    return Drawing(view, roofline_finding(roofline), figure, caption, [_METHOD])


_IF_EMPTY = "A roofline needs timed results, and ceilings measured along with them."
ROOFLINE = Chart("explore", "roofline", "Roofline", _draw, _IF_EMPTY)
