"""Verdicts, and errors against what is allowed."""

import re
import textwrap

from attncore.analysis.accuracy import error_share, failing_cases_first, worst_share
from attncore.analysis.dimensions import records
from attncore.analysis.views import View
from attncore.report import units
from attncore.report.charts import style
from attncore.report.charts.cells import Cell, Kind, cell_traces
from attncore.report.charts.chart import Chart, Controls, Drawing, sampling_note
from attncore.report.charts.style import Figure
from attncore.report.text import Finding
from attncore.report.text.accuracy import bounds_finding, speed_finding, status_table, verdict
from attncore.report.text.fields import CASE_KEY, case_names, clock_name
from attncore.result import TENSOR_NAMES

_BOUNDS_KEY = (
    "An error of zero is drawn at 0.001 and NaN at 10,000, as is anything beyond those. "
    "The error is the relative L2 error against a high-precision reference, as a "
    "multiple of the bound for that case. A result left of the line can still be wrong in single "
    "rows, or on a probe of its mask."
)
_VERDICT_KEY = (
    "✓ correct · ✗ wrong · ≈ approximate, with its error · – the backend does not support the "
    f"case, or was not installed. In a case's name, {CASE_KEY}"
)
_NO_ERRORS = "No result here has a measured error."
_NO_TIMED_ERRORS = "No result here has both an error and a time."
_CASES_ON_A_PAGE = 30
_HEADING_PX = 52  # of a column whose heading lies flat
_MARKS = {"ok": "✓", "wrong": "✗", "unsupported": "–", "unavailable": "–"}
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


def _verdict_grid(view: View, case_ids: list[str]) -> Figure:
    rows = view.rows[view.rows["case_id"].isin(case_ids)]
    series = sorted(view.rows["series"].unique())
    names = case_names(rows)
    cells = []
    for row in records(
        rows, "case_id", "series", "status", "reason", "rel_error", "measurement_id"
    ):
        status = row["status"]
        kind = Kind(status, _FILLS.get(status, style.faded(style.GREY, 0.1)), in_legend=False)
        hover = style.lines(f"{row['series']}: {status}", names[row["case_id"]], row["reason"])
        place = series.index(row["series"]), case_ids.index(row["case_id"])
        word = _MARKS.get(status, style.escape(status, 12))
        if status == "approximate":
            word = f"≈ {units.share(row['rel_error'])}"
        cells.append(Cell(*place, kind, word, hover, row["measurement_id"]))
    down = [names[case_id] for case_id in case_ids]
    across, up = style.labelled_axis("", series, side="top"), style.downwards(down)
    wrapped = [textwrap.wrap(name, 24, max_lines=3, placeholder="…") for name in down]
    short_lines = ["<br>".join(map(style.escape, lines)) for lines in wrapped]
    narrow = {
        "height": 120 + 40 * len(down),
        "margin": {"l": 130, "r": 0, "t": 100},
        "xaxis": {"ticktext": across["ticktext"], "tickangle": -90, "tickfont": {"size": 11}},
        "yaxis": {"ticktext": short_lines, "tickfont": {"size": 10}},
    }
    if len(series) > 6:
        across["ticktext"] = [re.sub("([-:.])", r"\1<br>", n, count=1) for n in across["ticktext"]]
    meta = {"narrow": narrow, "min_width": 130 + 13 * len(series)}
    height = 50 + 24 * len(down)
    figure = style.figure(cell_traces(cells), height, across, up, showlegend=False, meta=meta)
    meta["narrow_under"] = figure["layout"]["margin"]["l"] + _HEADING_PX * len(series)
    return figure


def _verdicts(view: View, controls: Controls) -> Drawing:
    case_ids = failing_cases_first(view)
    pages = units.page_titles(len(case_ids), _CASES_ON_A_PAGE)
    first = controls.choose("Cases", "from", pages, "1") if len(pages) > 1 else "1"
    figure = _verdict_grid(view, case_ids[int(first) - 1 :][:_CASES_ON_A_PAGE])
    has_blanks = len(view.rows) < len(case_ids) * view.rows["series"].nunique()
    key = _VERDICT_KEY + (" A blank cell was not asked for." if has_blanks else "")
    finding = Finding(verdict(view.rows), f"Cases {pages[first]} on {view.device}, failures first.")
    return Drawing(view, finding, figure, [key], table=status_table(view))


def _bounds(view: View, controls: Controls) -> Drawing | None:
    """A panel for the output and for each gradient, with a line for each series."""
    rows = view.rows[worst_share(view.rows).notna()]
    if rows.empty:
        return None
    series = sorted(rows["series"].unique())
    rows = rows.assign(place=style.scattered(rows["series"], series))
    shares = {name: error_share(rows, t).dropna().clip(*_ENDS) for t, name in TENSOR_NAMES.items()}
    shares = {name: share for name, share in shares.items() if len(share)}
    data, rules, most = [], [], style.MAX_POINTS // len(series)
    for panel, share in enumerate(shares.values()):
        by_series = share.sort_values().groupby(rows["series"], observed=True)
        worst = by_series.tail(most)
        drawn = rows.loc[worst.index].assign(share=worst)
        dots = style.dots(drawn, "share", "place", showlegend=False)  # the axis names the series
        data += [trace | style.in_panel(panel) for trace in dots]
        rules.append(style.rule("x", 1, style.panel_ref(panel), style.BAD))
    ends = [2, 0.1, *(end for share in shares.values() for end in (share.min(), share.max()))]
    across = style.log_axis("error ÷ allowed error (×)", ends, sparse=len(shares) > 1)
    height = max(110 + 24 * len(series), 340)
    figure = style.panels(data, list(shares), across, style.downwards(series), height, shapes=rules)
    has_more = rows["series"].value_counts().max() > most
    only_worst = "Only each backend's largest errors are drawn." if has_more else ""
    return Drawing(view, bounds_finding(view), figure, [_BOUNDS_KEY, view.device, only_worst])


def _speed(view: View, controls: Controls) -> Drawing | None:
    """Wrong results are on it too, so its axis is a rate and not a speedup."""
    rows = view.rows.assign(share=worst_share(view.rows).clip(*_ENDS))
    rows = rows[rows["share"].notna() & (rows["tflops"] > 0)]
    if rows.empty:
        return None
    across = style.axis(f"useful arithmetic in {clock_name(view)} (TFLOP/s)", rangemode="tozero")
    up = style.log_axis("largest error ÷ allowed error (×)", [2, *rows["share"]])
    bound = style.rule("y", 1, shade=style.BAD)
    figure = style.figure(style.dots(rows, "tflops", "share"), 380, across, up, shapes=[bound])
    finding = speed_finding(view).with_details(bounds_finding(view).details)
    key = "A dot is one result; lower and further right is better."
    return Drawing(view, finding, figure, [key, view.device, sampling_note(view)], [_BOUNDS_KEY])


VERDICTS_GRID = Chart("correctness", "verdicts", "Verdicts", _verdicts)
BOUNDS = Chart("correctness", "bounds", "Error and bound", _bounds, _NO_ERRORS)
SPEED = Chart("correctness", "speed", "Error and speed", _speed, _NO_TIMED_ERRORS)
