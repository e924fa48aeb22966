"""Figures for comparing runs: every change between two, and one case across many."""

import math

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
    data: list[Part] = []
    for backend, rows in shown.groupby("backend"):
        flagged = rows["verdict"].isin(_FLAGGED).tolist()
        hover = [
            style.lines(
                backend,
                row["case"],
                f"{units.duration(row['old_us'])} → {units.duration(row['new_us'])}",
                f"{change(row['change'])}: {row['verdict']}",
            )
            for row in rows.to_dict("records")
        ]
        data.append(
            style.trace(
                "markers",
                rows["old_us"],
                1 + rows["change"],
                name=style.escape(backend),
                hovertext=hover,
                marker={
                    "color": style.colour(str(backend)),
                    "line": {"width": 0},
                    "size": [10 if counts else 6 for counts in flagged],
                    "opacity": [1 if counts else 0.55 for counts in flagged],
                },
            )
        )
    limit = comparison.threshold_percent / 100
    limits = [ratio for ratio in (1 - limit, 1 + limit) if ratio > 0]
    return style.figure(
        data,
        height,
        showlegend=False,  # the table beside it has the colours
        shapes=[style.rule("y", ratio) for ratio in limits],
        xaxis=style.log_axis("time in the old run (µs)", shown["old_us"]),
        yaxis=_ratio_axis([*(1 + shown["change"]), *limits]),
    )


def history_figure(points: pd.DataFrame, height: int = 300) -> Figure | None:
    """From `history`, for one card. Runs are evenly spaced, oldest first."""
    if points.empty:
        return None
    runs = points.drop_duplicates("run_id").to_dict("records")
    places = {run["run_id"]: place for place, run in enumerate(runs)}
    data: list[Part] = []
    for backend, rows in points.groupby("backend"):
        time, shade = rows["device_us"], style.colour(str(backend))
        hover = [
            style.lines(
                backend, units.duration(row["device_us"]), row["backend_version"], row["run_id"]
            )
            for row in rows.to_dict("records")
        ]
        data.append(
            style.trace(
                "lines+markers",
                rows["run_id"].map(places),
                time,
                name=style.escape(backend),
                hovertext=hover,
                line={"color": shade},
                error_y={
                    "array": style.numbers(rows["device_high_us"] - time),
                    "width": 0,
                    "arrayminus": style.numbers(time - rows["device_low_us"]),
                },
            )
        )
    labels = [
        run["label"] if units.known(run["label"]) else _when(run["measured_at"]) for run in runs
    ]
    x = style.labelled_axis("", labels)
    every = 1 + len(labels) // 12
    x |= {key: x[key][::every] for key in ("tickvals", "ticktext")}
    y = style.log_axis("device time (µs)", points["device_us"])
    return style.figure(data, height, showlegend=True, xaxis=x, yaxis=y)


def _when(time: pd.Timestamp) -> str:
    return f"{time:%b %d %H:%M}" if units.known(time) else "undated"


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
