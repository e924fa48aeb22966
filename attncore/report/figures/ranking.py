"""Backends ranked by their mean speedup, with every case as a dot."""

import numpy as np

from attncore.report import units
from attncore.report.figures import style
from attncore.report.figures.style import Figure
from attncore.report.frames import View
from attncore.report.ranking import MeanRanking


def ranking_figure(view: View, result: MeanRanking, height: int = 0) -> Figure | None:
    if not result.means:
        return None
    looks, data = style.looks(view.rows), []
    is_one = (result.rows["backend"] == view.baseline) & (result.rows["speedup"] == 1)
    dotted = style.points(style.thinned(result.rows[~is_one]))
    for place, (series, mean) in enumerate(result.means.items()):
        look = looks[series]
        rows = dotted[dotted["series"] == series]
        fill = {"color": style.faded(look.colour, 0.45), "pattern": {"shape": look.pattern}}
        data.append(
            {
                "type": "bar",
                "orientation": "h",
                "x": [mean],
                "y": [place],
                "width": 0.72,
                "marker": fill | {"line": {"color": look.colour, "width": 1.5}},
                "hoverinfo": "skip",
            }
        )
        spread = np.random.default_rng(0).uniform(-0.24, 0.24, len(rows))
        dots = {"color": look.colour, "size": 7 if len(rows) < 30 else 5, "opacity": 0.85}
        data.append(
            {
                "type": "scatter",
                "mode": "markers",
                "x": style.numbers(rows["speedup"]),
                "y": (place + spread).tolist(),
                "marker": dots,
                **style.hovers(rows),
            }
        )
    up = style.downwards(list(result.means))
    wrong = view.rows.loc[view.rows["status"] == "wrong", "series"].value_counts()
    flags = {series: f" (wrong in {count:,})" for series, count in wrong.items() if count}
    approximate = result.rows[result.rows["status"] == "approximate"]
    for name, error in approximate.groupby("series", observed=True)["rel_error"].max().items():
        flags[name] = f"{flags.get(name, '')} (up to {units.share(error)} off)"
    up["ticktext"] = [
        f"{style.inert(series, 40)}{flags.get(series, '')}  <b>{units.times(mean)}</b> "
        for series, mean in result.means.items()
    ]
    title = f"speedup over {view.against} in {view.clock_name} (×)"
    return style.figure(
        data,
        height or 70 + 48 * len(result.means),
        showlegend=False,
        barmode="overlay",
        xaxis=style.axis(title, rangemode="tozero", showgrid=True),
        yaxis=up,
        shapes=[style.rule("x", 1)],
    )
