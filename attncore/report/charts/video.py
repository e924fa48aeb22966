"""Sliding tile attention: how much of the saved work becomes saved time."""

import itertools

from attncore.analysis.dimensions import column
from attncore.analysis.slices import Slice, cut
from attncore.analysis.views import View
from attncore.cases.workloads import TILED
from attncore.report import units
from attncore.report.charts import style
from attncore.report.charts.chart import Chart, Controls, Drawing
from attncore.report.charts.style import Figure
from attncore.report.charts.trend import trend_figure
from attncore.report.text import Finding
from attncore.report.text.fields import scope
from attncore.report.text.speed import TIE_RULE, fastest
from attncore.report.text.video import window_table


def windows_figure(part: Slice, metric: str) -> Figure | None:
    """`speedup` or `efficiency` for each window of a slice along `tile_window`, densest first."""
    rows, by_window = part.view.rows, column("tile_window")
    theory = rows.groupby(by_window, observed=True)["theoretical_speedup"].first().sort_values()
    order = [str(window) for window in theory.index]
    figure = trend_figure(part, metric, order=order)
    if not figure:
        return None
    ticks = figure["layout"]["xaxis"]["ticktext"]
    for place, ratio in enumerate(theory):
        ticks[place] += "<br>dense" if ratio == 1 else f"<br><b>{units.times(ratio)}</b>"
    figure["layout"]["xaxis"]["title"]["text"] += ", and its theoretical speedup"
    figure["layout"]["meta"]["min_width"] = 60 + 48 * len(order)
    levels = theory.tolist() if metric == "speedup" else [100] * len(order)
    figure["layout"]["shapes"] = []
    figure["data"].append(
        style.trace(
            "lines",
            [*itertools.chain(*((n - 0.45, n + 0.45, None) for n in range(len(order))))],
            [*itertools.chain(*((level, level, None) for level in levels))],
            name="theoretical",
            line={"color": style.GREY, "width": 2.5, "dash": "4px,3px"},
        )
    )
    return figure


def _speedup(view: View, controls: Controls) -> Drawing | None:
    part = cut(view, ["tile_window"], controls.hold)
    if not (figure := windows_figure(part, "speedup")):
        return None
    finding = fastest(part.view, view).with_details("Speed says nothing of a video's quality.")
    caption = [scope(part.view, part.axes)]
    return Drawing(part.view, finding, figure, caption, [TIE_RULE], window_table(part.view))


def _efficiency(view: View, controls: Controls) -> Drawing | None:
    part = cut(view, ["tile_window"], controls.hold)
    if not (figure := windows_figure(part, "efficiency")):
        return None
    finding = Finding("This is how much of the theoretical speedup each kernel reaches.")
    return Drawing(part.view, finding, figure, [_THEORY, scope(part.view, part.axes)])


def _theory(view: View, controls: Controls) -> Drawing | None:
    """Actual against theoretical speedup, for every sparse case of a view."""
    rows = view.rows[view.rows["competes"] & (view.rows["theoretical_speedup"] > 1)]
    rows = rows.dropna(subset="speedup")
    if rows.empty:
        return None
    ends = [1, 1.05 * rows["theoretical_speedup"].max()]
    line = {"color": style.GREY, "width": 2, "dash": "4px,3px"}
    theory = style.trace("lines", ends, ends, name="theoretical", line=line)
    figure = style.figure(
        [*style.dots(rows, "theoretical_speedup", "speedup", 8), theory],
        340,
        showlegend=True,
        xaxis=style.axis("theoretical speedup of the window (×)", rangemode="tozero"),
        yaxis=style.axis("actual speedup (×)", rangemode="tozero"),
    )
    caption = ["A dot is one backend on one canvas and window.", _THEORY, scope(view)]
    return Drawing(view, fastest(view), figure, caption)


_THEORY = (
    "Theoretical speedup is the full window's attended pairs over this window's, text included. "
    "A kernel passes it by being faster than the baseline on dense work too."
)
_IF_EMPTY = "No speedup: it needs a sparse window, and the baseline's correct time on the full one."
SPEEDUP = Chart("video", "measured", "Speedup", _speedup, _IF_EMPTY, TILED)
EFFICIENCY = Chart("video", "efficiency", "Efficiency", _efficiency, _IF_EMPTY, TILED)
THEORY = Chart("video", "theory", "Every window", _theory, _IF_EMPTY, TILED)
