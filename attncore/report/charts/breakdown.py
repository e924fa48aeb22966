"""A recommendation as a chart: each setting's attention time, by the steps that it goes to."""

import textwrap

import pandas as pd

from attncore.advice.question import Question
from attncore.advice.recommend import Recommendation
from attncore.report import units
from attncore.report.charts import style
from attncore.report.charts.style import Figure
from attncore.report.text.recommendation import marked_name, shown, step_name

# Parts are not backends, so they take none of the backends' colours: blues, and then oranges.
_LIGHT_WORK = ("#9CC7E6", "#5FA2D3", "#2F74AB", "#1D4E77")
_HEAVY_WORK = ("#F3BE7E", "#E08E3C", "#B4621B", "#7F4310")
_MOST_PARTS = 8
_UNITS = {"s": 1e6, "ms": 1e3, "µs": 1.0}


def time_by_step(question: Question, recommendation: Recommendation) -> pd.DataFrame:
    """A row for each `choice` and `part`, with its time `us`, and whether it is a `decode`."""
    rows = [
        (
            marked_name(question, result),
            step_name(step, question.diffusion),
            step.stage == "decode",
            step.weight * time.us,
        )
        for result in shown(recommendation)
        if result.setting.is_default or not result.exclusion
        for step, time in result.times.items()
    ]
    parts = pd.DataFrame(rows, columns=["choice", "part", "decode", "us"])
    by_size = parts.groupby("part")["us"].sum().sort_values(ascending=False)
    if len(by_size) > _MOST_PARTS:
        is_small = parts["part"].isin(by_size.index[_MOST_PARTS - 1 :])
        parts.loc[is_small, "part"] = "the other steps"
        parts.loc[is_small, "decode"] = False
    return parts.groupby(["choice", "part", "decode"], sort=False)["us"].sum().reset_index()


def breakdown_figure(question: Question, recommendation: Recommendation) -> Figure | None:
    parts = time_by_step(question, recommendation)
    if parts.empty:
        return None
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
                    "name": style.escape(part),
                    "x": style.numbers(rows["us"] / scale),
                    "y": rows["choice"].map(places).tolist(),
                    "marker": {"color": shades[n % len(shades)]},
                    "hoverinfo": "text",
                    "hovertext": hovers,
                }
            )
    data.append(
        style.trace(
            "text",
            totals / scale,
            list(places.values()),
            text=[f" {units.duration(us)}" for us in totals],
            textposition="middle right",
            cliponaxis=False,
            showlegend=False,
        )
    )
    height, longest = 120 + 30 * len(totals) + 10 * len(data), totals.max() / scale
    wrapped = ["<br>".join(map(style.escape, textwrap.wrap(choice, 20))) for choice in places]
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
