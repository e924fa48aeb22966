"""Figures for comparing runs: every change between two, and one case across many."""

import pandas as pd

from attncore.report import units
from attncore.report.compare import TIMED, Comparison
from attncore.report.compare_text import percent
from attncore.report.figures import style
from attncore.report.figures.style import Figure, Part

_FLAGGED = ("slower", "faster")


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
                f"{percent(row['change'])}: {row['verdict']}",
            )
            for row in rows.to_dict("records")
        ]
        data.append(
            {
                "type": "scatter",
                "mode": "markers",
                "name": style.inert(backend),
                "x": style.numbers(rows["old_us"]),
                "y": style.numbers(1 + rows["change"]),
                "hovertext": hover,
                "hoverinfo": "text",
                "marker": {
                    "color": style.colour(str(backend)),
                    "line": {"width": 0},
                    "size": [10 if counts else 6 for counts in flagged],
                    "opacity": [1 if counts else 0.55 for counts in flagged],
                },
            }
        )
    limit = comparison.threshold_percent / 100
    limits = [ratio for ratio in (1 - limit, 1 + limit) if ratio > 0]
    return style.figure(
        data,
        height,
        showlegend=False,  # the table beside it has the colours
        annotations=[_corner("slower ↑", 1), _corner("faster ↓", 0)],
        shapes=[style.rule("y", ratio) for ratio in limits],
        xaxis=style.log_axis("time in the old run (µs)", shown["old_us"]),
        yaxis=_ratio_axis([*(1 + shown["change"]), *limits]),
    )


def history_figure(points: pd.DataFrame, height: int = 300) -> Figure | None:
    """From `compare_history.history`, for one card. Runs are evenly spaced, oldest first."""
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
            {
                "type": "scatter",
                "mode": "lines+markers",
                "name": style.inert(backend),
                "x": rows["run_id"].map(places).tolist(),
                "y": style.numbers(time),
                "hovertext": hover,
                "hoverinfo": "text",
                "line": {"color": shade},
                "error_y": {
                    "array": style.numbers(rows["device_high_us"] - time),
                    "width": 0,
                    "arrayminus": style.numbers(time - rows["device_low_us"]),
                },
            }
        )
    labels = [
        run["label"] if units.known(run["label"]) else _when(run["measured_at"]) for run in runs
    ]
    x = style.labelled_axis("", labels)
    every = 1 + len(labels) // 12
    x |= {key: x[key][::every] for key in ("tickvals", "ticktext")}
    y = style.log_axis("device time (µs)", points["device_us"])
    return style.figure(data, height, showlegend=True, xaxis=x, yaxis=y)


def _corner(words: str, y: int) -> Part:
    place = {"xref": "paper", "yref": "paper", "x": 1, "y": y}
    return place | {"text": f"<b>{words}</b>", "showarrow": False}


def _when(time: pd.Timestamp) -> str:
    return f"{time:%b %d %H:%M}" if units.known(time) else "undated"


def _ratio_axis(ratios: list[float]) -> Part:
    """Logarithmic, so that halving and doubling are as far from no change."""
    axis = style.log_axis("new time ÷ old time", ratios)
    if max(ratios) / min(ratios) < 1.6:
        axis["tickvals"] = [1 + step / 20 for step in range(-10, 13)]
    return axis | {"ticktext": [f"{tick:g}×" for tick in axis["tickvals"]]}
