"""Figures for comparing runs: every change between two, and one case across many."""

import math
from collections.abc import Mapping
from typing import Any

import pandas as pd

from attncore.analysis.compare.comparison import TIMED, Comparison
from attncore.report import units
from attncore.report.charts import style
from attncore.report.charts.style import Figure, Part
from attncore.report.text.comparison import change

_FLAGGED = ("slower", "faster")
# The ticks of the axis of changes, by how far apart its ends are at most.
_TICKS = (
    (1.3, (1.05, 1.1, 1.15, 1.2, 1.25)),
    (2, (1.1, 1.2, 1.3, 1.4, 1.5, 1.75)),
    (8, (1.25, 1.5, 2, 3, 5)),
    (100, (2, 5, 10, 20, 50)),
    (math.inf, (10, 100, 1000, 10_000)),
)


def changes_figure(comparison: Comparison, height: int = 300) -> Figure | None:
    """A dot for each timed result; those that count as a change are large."""
    timed = comparison.having(*TIMED)
    if timed.empty:
        return None
    counted = timed["verdict"].isin(_FLAGGED)
    shown = pd.concat([style.thinned(timed[~counted]), style.thinned(timed[counted])])
    data = []
    for backend, rows in shown.groupby("backend"):
        flagged = rows["verdict"].isin(_FLAGGED).tolist()
        marker = {
            "color": style.colour(str(backend)),
            "line": {"width": 0},
            "size": [10 if counts else 6 for counts in flagged],
            "opacity": [1 if counts else 0.55 for counts in flagged],
        }
        hovers = [_change_hover(row) for row in rows.to_dict("records")]
        dots = style.trace("markers", rows["old_us"], 1 + rows["change"], hovertext=hovers)
        data.append(dots | {"name": style.escape(backend), "marker": marker})
    limit = comparison.threshold_percent / 100
    limits = [ratio for ratio in (1 - limit, 1 + limit) if ratio > 0]
    across = style.log_axis("time in the old run (µs)", shown["old_us"])
    up = _ratio_axis([*(1 + shown["change"]), *limits])
    rules = [style.rule("y", ratio) for ratio in limits]
    # The table beside it has the colours.
    return style.figure(data, height, across, up, showlegend=False, shapes=rules)


def _change_hover(row: Mapping[Any, Any]) -> str:
    times = f"{units.duration(row['old_us'])} → {units.duration(row['new_us'])}"
    outcome = f"{change(row['change'])}: {row['verdict']}"
    return style.lines(row["backend"], row["case"], times, outcome)


def history_figure(points: pd.DataFrame, height: int = 300) -> Figure | None:
    """From `history`, for one card. Runs are evenly spaced, oldest first."""
    if points.empty:
        return None
    runs = points.drop_duplicates("run_id")
    places = {run_id: place for place, run_id in enumerate(runs["run_id"])}
    data = []
    for backend, rows in points.groupby("backend"):
        time = rows["device_us"]
        facts = zip(map(units.duration, time), rows["backend_version"], rows["run_id"], strict=True)
        hovers = [style.lines(backend, *each) for each in facts]
        trace = style.trace("lines+markers", rows["run_id"].map(places), time, hovertext=hovers)
        above, below = rows["device_high_us"] - time, time - rows["device_low_us"]
        whiskers = {"array": style.numbers(above), "arrayminus": style.numbers(below), "width": 0}
        line = {"color": style.colour(str(backend))}
        data.append(trace | {"name": style.escape(backend), "line": line, "error_y": whiskers})
    dates = runs["measured_at"].dt.strftime("%b %d %H:%M").fillna("undated")
    across = style.labelled_axis("", list(runs["label"].fillna(dates)))
    every = 1 + len(runs) // 12
    across |= {key: across[key][::every] for key in ("tickvals", "ticktext")}
    up = style.log_axis("device time (µs)", points["device_us"])
    return style.figure(data, height, across, up)


def _ratio_axis(ratios: list[float]) -> Part:
    """For new times over old ones, in the words of the outcome: 0.5 reads "2× faster".

    It is logarithmic, so that halving and doubling are as far from no change.
    """
    span = max(ratios) / min(ratios)
    factors = next(factors for widest, factors in _TICKS if span < widest)
    ticks = {1 / factor: f"{factor:,g}× faster" for factor in reversed(factors)}
    ticks |= {1: "the same"} | {factor: f"{factor:,g}× slower" for factor in factors}
    axis = style.log_axis("the new run is", ratios)
    return axis | {"tickvals": list(ticks), "ticktext": list(ticks.values())}
