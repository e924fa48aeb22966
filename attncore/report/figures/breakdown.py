"""Where the time of each choice goes: a bar for each, in parts."""

import textwrap

import pandas as pd

from attncore.report import units
from attncore.report.figures import style
from attncore.report.figures.style import Figure

# Parts are not backends, so they take none of the backends' colours: blues, and then oranges.
_LIGHT_WORK = ("#9CC7E6", "#5FA2D3", "#2F74AB", "#1D4E77")
_HEAVY_WORK = ("#F3BE7E", "#E08E3C", "#B4621B", "#7F4310")
_UNITS = {"s": 1e6, "ms": 1e3, "µs": 1.0}


def breakdown_figure(parts: pd.DataFrame) -> Figure:
    """`parts` has a row for each `choice` and `part`, with its time `us`, and whether the part is a
    `decode`. The choices are drawn in their order."""
    totals = parts.groupby("choice", sort=False)["us"].sum()
    places = {choice: place for place, choice in enumerate(totals.index)}
    unit = next((name for name, us in _UNITS.items() if totals.max() >= us), "µs")
    scale = _UNITS[unit]
    data: list[style.Part] = []
    for decode, shades in ((True, _LIGHT_WORK), (False, _HEAVY_WORK)):
        alike = parts[parts["decode"] == decode].groupby("part", sort=False)
        for n, (part, rows) in enumerate(alike):
            hovers = [
                style.lines(
                    choice, part, f"{units.duration(us)}, {units.share(us / totals[choice])}"
                )
                for choice, us in zip(rows["choice"], rows["us"], strict=True)
            ]
            data.append(
                {
                    "type": "bar",
                    "orientation": "h",
                    "name": style.inert(part),
                    "x": style.numbers(rows["us"] / scale),
                    "y": rows["choice"].map(places).tolist(),
                    "marker": {"color": shades[n % len(shades)]},
                    "hoverinfo": "text",
                    "hovertext": hovers,
                }
            )
    data.append(
        {
            "type": "scatter",
            "mode": "text",
            "x": style.numbers(totals / scale),
            "y": list(places.values()),
            "text": [f" {units.duration(us)}" for us in totals],
            "textposition": "middle right",
            "cliponaxis": False,
            "hoverinfo": "skip",
            "showlegend": False,
        }
    )
    height, longest = 120 + 30 * len(totals) + 10 * len(data), totals.max() / scale
    wrapped = ["<br>".join(map(style.inert, textwrap.wrap(choice, 20))) for choice in places]
    narrow = {
        "height": height + 12 * len(totals),
        "margin": {"l": 130},
        "xaxis": {"range": [0, 1.5 * longest]},
        "yaxis": {"ticktext": wrapped},
    }
    return style.figure(
        data,
        height,
        meta={"narrow": narrow},
        barmode="stack",
        xaxis=style.axis(f"attention time ({unit})", range=[0, 1.15 * longest]),
        yaxis=style.downwards(list(places)),
    )
