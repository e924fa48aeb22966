"""A metric against one field, with a panel for each value of another."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from attncore.analysis.dimensions import SIZES, column, values_of
from attncore.analysis.slices import MAX_PANELS, Slice, cut, default_facet, default_x
from attncore.analysis.views import View
from attncore.report.charts import style
from attncore.report.charts.chart import Chart, Controls, Drawing
from attncore.report.charts.metrics import METRICS, default_metric, measure
from attncore.report.charts.style import Figure, Look, Part
from attncore.report.text import fields
from attncore.report.text.fields import scope
from attncore.report.text.speed import TIE_RULE, fastest_in_every_case, least_memory
from attncore.result import CHARTED

_DRAWN = ("series", "status", "host_bound", "y", "low", "high", "hovertext", "customdata")


def trend_figure(
    part: Slice, metric: str, height: int = 370, order: list[str] | None = None
) -> Figure | None:
    """Lines along a size, and bars for anything else. None if there is nothing to draw."""
    view, (x, *facet) = part.view, part.axes
    y_title, values = measure(view, metric)
    rows = pd.concat([view.rows, values], axis=1)
    rows = rows[rows["status"].isin(CHARTED) & rows["y"].notna()]
    if rows.empty:
        return None
    rows = rows.assign(host_bound=rows["host_bound"] & (metric != "peak_bytes"))
    labels = order or values_of(view.cases, x)
    titles = values_of(view.cases, facet[0]) if facet else [""]
    as_lines = x in SIZES and len(labels) > 2 and bool((view.rows[x] > 0).all())
    sizes = view.rows.groupby(column(x), observed=True)[x].first() if as_lines else None
    places = {label: n for n, label in enumerate(labels)} if sizes is None else sizes.to_dict()
    slim = style.points(rows)[list(_DRAWN)].assign(
        x=rows[column(x)].astype(str).map(places),
        panel=rows[column(facet[0])].astype(str).map(titles.index) if facet else 0,
    )
    looks, data = style.looks(rows), []
    for (series, panel), some in slim.sort_values("x").groupby(["series", "panel"], observed=True):
        look = looks[str(series)]
        trace = _line(some, look, list(places.values())) if as_lines else _bars(some, look)
        data.append(trace | {"name": style.escape(series)} | style.in_panel(int(str(panel))))
    has_approximate = (slim["status"] == "approximate").any()
    if has_approximate and as_lines:
        data.append(style.key_entry("hollow: approximate", symbol="diamond-open"))
    elif has_approximate:
        data.append(style.key_entry("pale: approximate", symbol="square", opacity=0.35))
    if as_lines:
        data += _rings(slim[slim["host_bound"]])
    elif slim["host_bound"].any():
        data.append(style.key_entry("host-bound", symbol="circle-open"))

    across = style.labelled_axis(fields.TITLES[x], labels)
    if as_lines:
        across = _size_axis(fields.TITLES[x], places, 14 if len(titles) == 1 else 7)
    across = style.with_companions(across, part, x)
    up = style.axis(y_title, rangemode="tozero", tickformat=",~g")
    spread = rows["y"].min() > 0 and rows["y"].max() > 12 * rows["y"].min()
    if as_lines and spread and metric in ("time_us", "peak_bytes", "speedup"):
        up = style.log_axis(y_title, [*rows["y"], *rows["high"]])
    rules = [style.rule("y", 1, style.panel_ref(n)) for n in range(len(titles))]
    shapes = rules if metric == "speedup" else []
    titles = [_panel_title(part, title) for title in titles] if facet else titles
    return style.panels(data, titles, across, up, height, shapes=shapes, barmode="group")


def _panel_title(part: Slice, label: str) -> str:
    facet = part.axes[1]
    settings = {facet: label} | {f: values[label] for f, values in part.companions(facet).items()}
    return ", ".join(fields.setting(*pair) for pair in list(settings.items())[:2])


def _trace(mode: str, rows: pd.DataFrame, whisker_shade: str, **more: Any) -> Part:
    """An interval within 1% would be hidden by its own marker, so it is not drawn."""
    y, low, high = (rows[name].to_numpy(float) for name in ("y", "low", "high"))
    if (wide := np.maximum(high - y, y - low) > 0.01 * y).any():
        above, below = (style.numbers(np.where(wide, d, np.nan)) for d in (high - y, y - low))
        whiskers = {"type": "data", "color": whisker_shade, "thickness": 1.2, "width": 3}
        more["error_y"] = whiskers | {"array": above, "arrayminus": below}
    return style.trace(mode, rows["x"], y, **style.hovers(rows), **more)


def _line(rows: pd.DataFrame, look: Look, places: list[float]) -> Part:
    """The line breaks where a result is missing, so that it implies none."""
    if len(rows) < len(places):
        rows = rows.drop_duplicates("x").set_index("x").reindex(places).reset_index()
        rows = rows.fillna({"hovertext": "", "customdata": ""})
    line = {"color": look.colour, "dash": look.dash, "width": 2.5}
    marker = {"color": look.colour, "symbol": look.symbols(rows["status"]), "size": 8}
    return _trace("lines+markers", rows, look.colour, line=line, marker=marker)


def _bars(rows: pd.DataFrame, look: Look) -> Part:
    fill_of = {"unchecked": style.CLEAR, "approximate": style.faded(look.colour, 0.35)}
    fills = [fill_of.get(status, look.colour) for status in rows["status"]]
    outline = {"color": look.colour, "width": 1.5}
    marker = {"color": fills, "line": outline, "pattern": {"shape": look.pattern}}
    rings = ["○" if bound else "" for bound in rows["host_bound"]]
    bars = _trace("bar", rows, style.GREY, marker=marker, offsetgroup=look.colour + look.dash)
    return bars | {"text": rings, "textposition": "outside", "cliponaxis": False}


def _rings(rows: pd.DataFrame) -> Iterator[Part]:
    marker = {"symbol": "circle-open", "size": 15, "color": style.faded(style.GREY, 0.75)}
    for panel, some in rows.groupby("panel"):
        rings = style.trace("markers", some["x"], some["y"], name="host-bound", marker=marker)
        yield rings | style.in_panel(int(str(panel)))


def _size_axis(title: str, places: dict[Any, Any], most: int) -> Part:
    """A tick at each size that has room for its label."""
    room = math.log(max(places.values()) / min(places.values())) / most
    ticks: dict[object, float] = {}
    for label, size in places.items():
        if not ticks or math.log(size / max(ticks.values())) >= room:
            ticks[label] = size
    spelt = {"tickvals": list(ticks.values()), "ticktext": list(map(style.escape, ticks))}
    return style.axis(title, type="log", tickangle=0, **spelt)


def _draw(view: View, controls: Controls) -> Drawing | None:
    metric = controls.choose("Show", "metric", METRICS, default_metric(view))
    [x] = controls.field("Against", "x", view.swept or ["phase"], default_x(view))
    few = [f for f in view.swept if f != x and len(values_of(view.cases, f)) <= MAX_PANELS]
    facet = controls.field("Panels", "facet", ["none", *few], default_facet(view, x))
    part = cut(view, [x, *facet], controls.hold)
    if not (figure := trend_figure(part, metric)):
        return None
    is_memory = metric == "peak_bytes"
    finding = least_memory(part.view) if is_memory else fastest_in_every_case(part.view, view)
    method = ["Whiskers are 95% intervals, drawn where they are wider than 1%.", TIE_RULE]
    return Drawing(part.view, finding, figure, [scope(part.view, part.axes)], method)


TREND = Chart("explore", "trend", "Trend", _draw)
