"""The winner map: the fastest correct backend for each pair of values of two fields."""

import itertools
from typing import Any

from attncore.analysis.dimensions import column, records, values_of
from attncore.analysis.ranking import contests
from attncore.analysis.slices import Slice, cut, default_x, default_y
from attncore.analysis.views import View
from attncore.report import units
from attncore.report.charts import style
from attncore.report.charts.cells import Cell, Kind, cell_traces
from attncore.report.charts.chart import Chart, Controls, Drawing
from attncore.report.charts.style import Figure, Look
from attncore.report.text import fields
from attncore.report.text.fields import scope
from attncore.report.text.speed import TIE_RULE, most_wins
from attncore.result import PASSED
from attncore.store.schema import Row

_CAPTION = (
    "Each cell names the fastest correct backend, and its speed as a multiple of the runner-up's."
)
_TIE = Kind("tie", "#C9CED6")
_NOISY = Kind("too noisy to call", "#F0E0A0", "/")
_EMPTY = Kind("no result", style.faded(style.GREY, 0.1), in_legend=False)
_BLANDNESS = {"not timed": -1, "unsupported": 1, "unavailable": 2}  # a cell has room for one word


def winner_figure(part: Slice) -> Figure:
    view, (x, *y) = part.view, part.axes
    across = values_of(view.cases, x)
    down = values_of(view.cases, y[0]) if y else [""]
    names = ("case_id", "series", "status", "reason", "time_us", "rel_error", "measurement_id")
    by_place: dict[tuple[str, str], list[Row]] = {}
    for row in records(view.rows, *names, *map(column, part.axes)):
        place = row[column(x)], row[column(y[0])] if y else ""
        by_place.setdefault(place, []).append(row)
    won, looks = contests(view).to_dict("index"), style.looks(view.rows)
    roomy = len(down) <= 9
    cells = []
    for (i, left), (j, top) in itertools.product(enumerate(across), enumerate(down)):
        rows = by_place.get((left, top), [])
        hover = _hover(rows) or "This run has no such case."
        if rows and (contest := won.get(rows[0]["case_id"])):
            kind, text = _won(contest, looks, roomy)
            cells.append(Cell(i, j, kind, text, hover, contest["measurement_id"]))
        else:
            why = min(map(_why, rows), key=lambda word: _BLANDNESS.get(word, 0), default="not run")
            first = rows[0]["measurement_id"] if rows else ""
            cells.append(Cell(i, j, _EMPTY, style.escape(why), hover, first))
    x_axis = style.with_companions(style.labelled_axis(fields.TITLES[x], across), part, x)
    y_axis = style.downwards(down)
    if y:
        y_axis = style.with_companions(
            style.downwards(down, fields.TITLES[y[0]]), part, y[0], " / "
        )
    data = cell_traces(cells, shrink_text=roomy or len(across) > 12)
    height = 100 + len(down) * (min(300 // len(down), 80) + 6 if roomy else 19)
    min_width = 90 + (84 if roomy else 46) * min(len(across), 12)
    return style.figure(data, height, x_axis, y_axis, meta={"min_width": min_width})


def _won(contest: dict[Any, Any], looks: dict[str, Look], roomy: bool) -> tuple[Kind, str]:
    winner, look = style.escape(contest["series"], 24), looks[contest["series"]]
    rival = style.escape(contest["rival"], 24)
    if contest["too_noisy"]:
        return _NOISY, f"too noisy:<br>{winner} or<br>{rival}" if roomy else "noisy"
    if contest["tie"]:
        return _TIE, f"{winner}<br>≈ {rival}" if roomy else "tie"
    margin = units.times(contest["margin"]) if units.known(contest["margin"]) else "alone"
    text = f"{winner}<br><b>{margin}</b>" if roomy else margin
    if roomy and units.known(contest["precision"]):
        text += f"<br>{units.share(contest['rel_error'])} off"
    return Kind(contest["series"], look.colour, look.pattern), text


def _why(row: Row) -> str:
    return "not timed" if row["status"] == "ok" else str(row["status"])


def _hover(rows: list[Row]) -> str:
    """The times, fastest first, and then why the other series have none."""
    timed = [row for row in rows if row["status"] in PASSED and units.known(row["time_us"])]
    texts = []
    for row in sorted(timed, key=lambda row: row["time_us"]):
        texts.append(f"{row['series']}: {units.duration(row['time_us'])}")
        if row["status"] == "approximate":
            texts[-1] += f" (approximate, {units.share(row['rel_error'])} off)"
    for row in (row for row in rows if row not in timed):
        reason = f" ({row['reason'][:60]})" if units.known(row["reason"]) else ""
        texts.append(f"{row['series']}: {_why(row)}{reason}")
    return style.lines(*texts)


def _draw(view: View, controls: Controls) -> Drawing:
    [x] = controls.field("Across", "x", view.swept or ["phase"], default_x(view))
    others = [field for field in view.swept if field != x]
    y = controls.field("Down", "y", ["none", *others], default_y(view, x))
    part = cut(view, [x, *y], controls.hold)
    caption = [_CAPTION, scope(part.view, part.axes)]
    return Drawing(part.view, most_wins(part.view, view), winner_figure(part), caption, [TIE_RULE])


WINNER_MAP = Chart("explore", "winners", "Winner map", _draw)
