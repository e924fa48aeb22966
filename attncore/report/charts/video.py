"""Sliding tile attention: how much of the saved work becomes saved time."""

from functools import partial

from attncore.analysis.dimensions import column
from attncore.analysis.slices import Slice, cut
from attncore.analysis.views import View
from attncore.cases.workloads import TILED
from attncore.report import units
from attncore.report.charts import style
from attncore.report.charts.chart import Chart, Controls, Drawing
from attncore.report.charts.trend import trend_figure
from attncore.report.text import Finding
from attncore.report.text.fields import scope
from attncore.report.text.speed import TIE_RULE, fastest
from attncore.report.text.video import canvas_titles, window_table


def one_canvas(view: View, controls: Controls) -> Slice:
    """Every window, with the other fields held. A canvas is offered under its model's name."""

    def hold(field: str, values: list[str], best: str) -> str:
        if field != "canvas":
            return controls.hold(field, values, best)
        return controls.choose("canvas", field, canvas_titles(view, values), best)

    return cut(view, ["tile_window"], hold)


def _windows(metric: str, view: View, controls: Controls) -> Drawing | None:
    """`speedup` or `efficiency` for each window, densest first, under its theoretical level."""
    part = one_canvas(view, controls)
    by_window = part.view.rows.groupby(column("tile_window"), observed=True)
    theory = by_window["theoretical_speedup"].first().sort_values()
    if not (figure := trend_figure(part, metric, order=list(theory.index))):
        return None
    layout, x, y = figure["layout"], [], []
    for place, ratio in enumerate(theory):
        label = "dense" if ratio == 1 else f"<b>{units.times(ratio)}</b>"
        layout["xaxis"]["ticktext"][place] += f"<br>{label}"
        level = ratio if metric == "speedup" else 100
        x += [place - 0.45, place + 0.45, None]
        y += [level, level, None]
    layout["xaxis"]["title"]["text"] += ", and its theoretical speedup"
    layout |= {"meta": {"min_width": 60 + 48 * len(theory)}, "shapes": []}
    figure["data"].append(style.trace("lines", x, y, name="theoretical", line=_DASHED))
    caption = [scope(part.view, part.axes)]
    if metric == "efficiency":
        finding = Finding("This is how much of the theoretical speedup each kernel reaches.")
        return Drawing(part.view, finding, figure, [_THEORY, *caption])
    finding = fastest(part.view, view).with_details("Speed says nothing of a video's quality.")
    return Drawing(part.view, finding, figure, caption, [TIE_RULE], window_table(part.view))


def _theory(view: View, controls: Controls) -> Drawing | None:
    """Actual against theoretical speedup, for every sparse case of a view."""
    rows = view.rows[view.rows["competes"] & (view.rows["theoretical_speedup"] > 1)]
    rows = rows.dropna(subset="speedup")
    if rows.empty:
        return None
    ends = [1, 1.05 * rows["theoretical_speedup"].max()]
    theory = style.trace("lines", ends, ends, name="theoretical", line=_DASHED)
    dots = style.dots(rows, "theoretical_speedup", "speedup", 8)
    across = style.axis("theoretical speedup of the window (×)", rangemode="tozero")
    up = style.axis("actual speedup (×)", rangemode="tozero")
    figure = style.figure([*dots, theory], 340, across, up)
    caption = ["A dot is one backend on one canvas and window.", _THEORY, scope(view)]
    return Drawing(view, fastest(view), figure, caption)


_THEORY = (
    "Theoretical speedup is the full window's attended pairs over this window's, text included. "
    "A kernel passes it by being faster than the baseline on dense work too."
)
_DASHED = {"color": style.GREY, "width": 2.5, "dash": "4px,3px"}
_IF_EMPTY = "No speedup: it needs a sparse window, and the baseline's correct time on the full one."
SPEEDUP = Chart("video", "measured", "Speedup", partial(_windows, "speedup"), _IF_EMPTY, TILED)
EFFICIENCY = Chart(
    "video", "efficiency", "Efficiency", partial(_windows, "efficiency"), _IF_EMPTY, TILED
)
THEORY = Chart("video", "theory", "Every window", _theory, _IF_EMPTY, TILED)
