"""Verdicts, and errors against what is allowed."""

import re
import textwrap

import numpy as np
import pandas as pd

from attncore.analysis.accuracy import error_share, failing_cases_first, worst_share
from attncore.analysis.dimensions import records
from attncore.analysis.views import View
from attncore.report import units
from attncore.report.charts import style
from attncore.report.charts.cells import Cell, Kind, cell_traces
from attncore.report.charts.chart import Chart, Controls, Drawing, sampling_note
from attncore.report.charts.style import Figure, Part
from attncore.report.text import Finding
from attncore.report.text.accuracy import bounds_finding, speed_finding, status_table, verdict
from attncore.report.text.fields import case_names, clock_name
from attncore.report.text.result import TENSOR_NAMES

_BOUNDS_KEY = (
    "An error of zero is drawn at 0.001 and NaN at 10,000, as is anything beyond those. "
    "The error is the relative L2 error against a high-precision reference, as a "
    "multiple of the bound for that case. A result left of the line can still be wrong in single "
    "rows, or on a probe of its mask."
)
_VERDICT_KEY = (
    "✓ correct · ≈ approximate, with its error · – the backend does not support the case, or was "
    "not installed. In a case's name, B is the batch, S the queries, KV the keys, H the heads and "
    "D their size."
)
_CASES_ON_A_PAGE = 30
_MARKS = {"ok": "✓", "unsupported": "–", "unavailable": "–"}
_FILLS = {
    "ok": "#A9D3EE",
    "approximate": "#CFE8D5",
    "wrong": "#C62F1B",
    "crashed": "#7A2A6B",
    "timeout": "#E69F00",
    "oom": "#F0E0A0",
    "unchecked": "#C9CED6",
}
_ENDS = (1e-3, 1e4)  # of the bound; a log axis has no place for 0 or infinity


def verdict_figure(view: View, case_ids: list[str]) -> Figure:
    rows = view.rows[view.rows["case_id"].isin(case_ids)]
    series = sorted(view.rows["series"].unique())
    names = case_names(rows)
    cells = []
    columns = ("case_id", "series", "status", "reason", "rel_error", "measurement_id")
    for row in records(rows, *columns):
        status = row["status"]
        kind = Kind(status, _FILLS.get(status, style.faded(style.GREY, 0.1)), in_legend=False)
        hover = style.lines(f"{row['series']}: {status}", names[row["case_id"]], row["reason"])
        place = series.index(row["series"]), case_ids.index(row["case_id"])
        word = _MARKS.get(status, style.escape(status, 12))
        if status == "approximate":
            word = f"≈ {units.share(row['rel_error'])}"
        cells.append(Cell(*place, kind, word, hover, row["measurement_id"]))
    across = style.labelled_axis("", series, side="top")
    down = [names[case_id] for case_id in case_ids]
    wrapped = [textwrap.wrap(name, 24, max_lines=3, placeholder="…") for name in down]
    narrow = {
        "height": 120 + 40 * len(down),
        "margin": {"l": 130, "r": 0, "t": 100},
        "xaxis": {"ticktext": across["ticktext"], "tickangle": -90, "tickfont": {"size": 11}},
        "yaxis": {
            "ticktext": ["<br>".join(map(style.escape, lines)) for lines in wrapped],
            "tickfont": {"size": 10},
        },
    }
    if len(series) > 6:
        across["ticktext"] = [re.sub("([-:.])", r"\1<br>", n, count=1) for n in across["ticktext"]]
    return style.figure(
        cell_traces(cells),
        50 + 24 * len(down),
        barmode="overlay",
        showlegend=False,
        xaxis=across,
        yaxis=style.downwards(down),
        meta={"narrow": narrow, "min_width": 130 + 13 * len(series)},
    )


def bounds_figure(view: View) -> Figure | None:
    """A panel for the output and for each gradient."""
    rows = view.rows
    shares = {tensor: error_share(rows, tensor).dropna().clip(*_ENDS) for tensor in TENSOR_NAMES}
    shares = {tensor: share for tensor, share in shares.items() if len(share)}
    if not shares:
        return None
    series = sorted(rows.loc[worst_share(rows).notna(), "series"].unique())
    looks, data = style.looks(rows), []
    for panel, share in enumerate(shares.values()):
        by_series = share.sort_values().groupby(rows["series"], observed=True)
        worst = by_series.tail(style.MAX_POINTS // len(series))
        dotted = style.points(rows.loc[worst.index]).assign(share=worst)
        dotted = dotted.sort_values("status", key=lambda status: status == "wrong")  # drawn on top
        for name, some in dotted.groupby("series", observed=True):
            spread = np.random.default_rng(0).uniform(-0.3, 0.3, len(some))
            trace = _dots(some, looks[str(name)]) | style.in_panel(panel)
            places = {
                "x": style.numbers(some["share"]),
                "y": (series.index(name) + spread).tolist(),
            }
            data.append(trace | places | {"showlegend": False})
    ends = [2, 0.1, *(end for share in shares.values() for end in (share.min(), share.max()))]
    across = style.log_axis(
        "error ÷ allowed error (×)", ends, sparse=len(shares) > 1, showgrid=True
    )
    return style.panels(
        data + _wrong_key(rows),
        [TENSOR_NAMES[tensor] for tensor in shares],
        across,
        style.downwards(series),
        max(110 + 24 * len(series), 340),
        showlegend=True,
        shapes=[style.rule("x", 1, style.panel_ref(n), style.BAD) for n in range(len(shares))],
    )


def speed_figure(view: View) -> Figure | None:
    """Wrong results are on it too, so its axis is a rate and not a speedup."""
    rows = view.rows.assign(share=worst_share(view.rows).clip(*_ENDS))
    rows = rows[rows["share"].notna() & (rows["tflops"] > 0)]
    if rows.empty:
        return None
    wrong = rows["status"] == "wrong"
    rows = style.points(pd.concat([style.thinned(rows[~wrong]), style.thinned(rows[wrong])]))
    looks = style.looks(rows)
    data = [
        _dots(some, looks[str(series)])
        | {"x": style.numbers(some["tflops"]), "y": style.numbers(some["share"])}
        | {"name": style.escape(series)}
        for series, some in rows.groupby("series", observed=True)
    ]
    return style.figure(
        data + _wrong_key(rows),
        380,
        showlegend=True,
        xaxis=style.axis(f"useful arithmetic in {clock_name(view)} (TFLOP/s)", rangemode="tozero"),
        yaxis=style.log_axis("largest error ÷ allowed error (×)", [2, *rows["share"]]),
        shapes=[style.rule("y", 1, shade=style.BAD)],
    )


def _dots(rows: pd.DataFrame, look: style.Look) -> Part:
    wrong = (rows["status"] == "wrong").tolist()
    marker = {
        "color": look.colour,
        "opacity": 0.8,
        "line": {"color": style.BAD, "width": [2.5 if is_wrong else 0 for is_wrong in wrong]},
        "symbol": ["x" if is_wrong else look.symbol for is_wrong in wrong],
        "size": [13 if is_wrong else 8 for is_wrong in wrong],
    }
    dots = {"type": "scatter", "mode": "markers", "marker": marker, "cliponaxis": False}
    return dots | style.hovers(rows)


def _wrong_key(rows: pd.DataFrame) -> list[Part]:
    key = style.key_entry("wrong", symbol="x", size=13, line={"color": style.BAD, "width": 2.5})
    return [key] if (rows["status"] == "wrong").any() else []


def _verdicts(view: View, controls: Controls) -> Drawing:
    case_ids = failing_cases_first(view)
    pages = units.page_titles(len(case_ids), _CASES_ON_A_PAGE)
    first = controls.choose("Cases", "from", pages, "1") if len(pages) > 1 else "1"
    figure = verdict_figure(view, case_ids[int(first) - 1 :][:_CASES_ON_A_PAGE])
    has_blanks = len(view.rows) < len(case_ids) * view.rows["series"].nunique()
    key = _VERDICT_KEY + (" A blank cell was not asked for." if has_blanks else "")
    finding = Finding(verdict(view.rows), f"Cases {pages[first]} on {view.device}, failures first.")
    return Drawing(view, finding, figure, [key], table=status_table(view))


def _bounds(view: View, controls: Controls) -> Drawing | None:
    if not (figure := bounds_figure(view)):
        return None
    only_worst = "Only each backend's largest errors are drawn." if sampling_note(view) else ""
    return Drawing(view, bounds_finding(view), figure, [_BOUNDS_KEY, view.device, only_worst])


def _speed(view: View, controls: Controls) -> Drawing | None:
    if not (figure := speed_figure(view)):
        return None
    finding = speed_finding(view).with_details(bounds_finding(view).details)
    key = "A dot is one result; lower and further right is better."
    return Drawing(view, finding, figure, [key, view.device, sampling_note(view)], [_BOUNDS_KEY])


VERDICTS_GRID = Chart("correctness", "verdicts", "Verdicts", _verdicts)
BOUNDS = Chart(
    "correctness", "bounds", "Error and bound", _bounds, "No result here has a measured error."
)
SPEED = Chart(
    "correctness",
    "speed",
    "Error and speed",
    _speed,
    "No result here has both an error and a time.",
)
