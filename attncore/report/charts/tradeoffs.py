"""What speed costs in accuracy: for approximate kernels, and for sparse windows on real tensors."""

from attncore.analysis.accuracy import against_exact
from attncore.analysis.views import View
from attncore.cases.workloads import TILED
from attncore.report.charts import style
from attncore.report.charts.chart import Chart, Controls, Drawing, sampling_note
from attncore.report.charts.video import one_canvas
from attncore.report.text.accuracy import approximate_finding
from attncore.report.text.fields import against, scope
from attncore.report.text.video import quality_finding


def _approximate(view: View, controls: Controls) -> Drawing | None:
    rows = against_exact(view)
    if rows.empty:
        return None
    rows = rows.assign(percent=100 * rows["rel_error"].clip(lower=1e-8))
    across = style.axis("speed ÷ the best exact kernel's (×)", rangemode="tozero")
    up = style.log_axis("error (%)", [*rows["percent"], rows["percent"].min() / 2])
    dots = style.dots(rows, "gain", "percent", 10)
    figure = style.figure(dots, 380, across, up, shapes=[style.rule("x", 1)])
    key = "A dot is one result; lower and further right is better."
    caption = [key, view.device, sampling_note(view)]
    method = (
        "These are the cases that both kinds of kernel ran. Error is the output's relative L2 "
        "error against a high-precision reference. Averages are geometric means."
    )
    return Drawing(view, approximate_finding(view, rows), figure, caption, [method])


def _quality(view: View, controls: Controls) -> Drawing | None:
    """Each window is named at its fastest result."""
    part = one_canvas(view, controls)
    rows = part.view.rows.dropna(subset=["full_attention_error", "speedup"]).query("competes")
    if rows.empty:
        return None
    rows = rows.assign(percent=100 * rows["full_attention_error"])
    best = style.thinned(rows.sort_values("speedup").drop_duplicates("case_id", keep="last"), 40)
    names = [f"  {style.escape(window, 24)}" for window in best["by_tile_window"]]
    labels = style.trace("text", best["speedup"], best["percent"], text=names)
    labels |= {"textposition": "middle right", "showlegend": False}
    ends = [0, 1.2 * rows["speedup"].max()]
    across = style.axis(f"speedup over {against(view)} (×)", range=ends)
    up = style.axis("distance from full attention (%)", rangemode="tozero")
    figure = style.figure([*style.dots(rows, "speedup", "percent", 10), labels], 370, across, up)
    key = (
        "A dot is one window on one backend. Its height is the relative L2 distance of that "
        "layer's output from full attention's, on your tensors. It is no score of the video."
    )
    finding = quality_finding(rows, against(view))
    return Drawing(part.view, finding, figure, [key, scope(part.view, part.axes)])


APPROXIMATE = Chart(
    "correctness",
    "approximate",
    "Approximate kernels",
    _approximate,
    "No case here was timed on both an approximate kernel and an exact one.\n"
    "Measure some with: attncore run approximate",
)
QUALITY = Chart(
    "video",
    "quality",
    "Quality",
    _quality,
    "What a window loses depends on the model, so it is measured only on your own Q, K and V.\n"
    "With yours in the folder DIR, measure it with: attncore run video --tensors DIR",
    workloads=TILED,
)
