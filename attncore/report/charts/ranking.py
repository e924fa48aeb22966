"""Backends in the order of a mean, with every case as a dot."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from attncore.report import units
from attncore.report.charts import style
from attncore.report.charts.style import Figure
from attncore.report.frames import View
from attncore.report.ranking import Means, places


def ranking_figure(view: View, result: Means, height: int = 0) -> Figure | None:
    if not result.means:
        return None
    flags: dict[str, list[str]] = {series: [] for series in result.means}
    for place in places(view):
        first, *others = place.series
        for series in others:
            how = "too noisy to tell from" if series in place.in_doubt else "ties with"
            flags[series].append(f"{how} {first}")
    wrong = view.rows.loc[view.rows["status"] == "wrong", "series"].value_counts()
    approximate = result.rows[result.rows["status"] == "approximate"]
    errors = approximate.groupby("series", observed=True)["rel_error"].max()
    for series, said in flags.items():
        said += [f"wrong in {wrong[series]:,}"] if wrong[series] else []
        said += [f"up to {units.share(errors[series])} off"] if series in errors.index else []
    is_one = (result.rows["series"] == view.baseline) & (result.rows["speedup"] == 1)
    return _bars_with_dots(
        result.means,
        result.rows[~is_one],
        "speedup",
        f"speedup over {view.against} in {view.clock_name} (×)",
        {series: ", ".join(said) for series, said in flags.items()},
        height,
    )


def skew_figure(costs: Means, height: int = 0) -> Figure:
    least_first = dict(reversed(costs.means.items()))
    title = "time per token, uneven ÷ equal lengths (×)"
    return _bars_with_dots(least_first, costs.rows, "skew_cost", title, {}, height)


def _bars_with_dots(
    means: Mapping[str, float],
    rows: pd.DataFrame,
    column: str,
    title: str,
    flags: Mapping[str, str],
    height: int,
) -> Figure:
    """A bar for each mean, and a dot for each row's value of `column`."""
    looks, dotted = style.looks(rows), style.points(style.thinned(rows))
    shades = [looks[series].colour for series in means]
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": list(means.values()),
        "y": list(range(len(means))),
        "width": 0.72,
        "marker": {
            "color": [style.faded(shade, 0.45) for shade in shades],
            "pattern": {"shape": [looks[series].pattern for series in means]},
            "line": {"color": shades, "width": 1.5},
        },
        "hoverinfo": "skip",
    }
    place = np.array([list(means).index(series) for series in dotted["series"]], dtype=int)
    dots = {
        "type": "scatter",
        "mode": "markers",
        "x": style.numbers(dotted[column]),
        "y": (place + np.random.default_rng(0).uniform(-0.24, 0.24, len(place))).tolist(),
        "marker": {
            "color": [shades[n] for n in place],
            "size": 7 if len(place) < 30 * len(means) else 5,
            "opacity": 0.85,
        },
        **style.hovers(dotted),
    }
    ticks = []
    for series, mean in means.items():
        flag = f"<br><i>{style.escape(flags[series])}</i> " if flags.get(series) else ""
        ticks.append(f"{style.escape(series, 40)}  <b>{units.times(mean)}</b> {flag}")
    least = 56 + (40 if any(flags.values()) else 21) * len(means)
    return style.figure(
        [bars, dots],
        max(height or min(70 + 48 * len(means), 410), least),
        showlegend=False,
        xaxis=style.axis(title, rangemode="tozero", showgrid=True),
        yaxis=style.downwards(list(means)) | {"ticktext": ticks},
        shapes=[style.rule("x", 1)],
    )
