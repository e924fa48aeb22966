"""A recommendation as bars: each setting's verified throughput, and its predicted time."""

import itertools
import textwrap
from collections import defaultdict

from attncore.advice.recommend import Recommendation
from attncore.report import units
from attncore.report.charts import style
from attncore.report.charts.style import Figure, Part
from attncore.report.text.recommendation import marked_name, step_name, timed
from attncore.traffic.steps import Step

_ADVISED = "#009E73"
# Steps are not backends, so they take none of the backends' colours: blues, and then oranges.
_DECODE_SHADES = ("#9CC7E6", "#5FA2D3", "#2F74AB", "#1D4E77")
_OTHER_SHADES = ("#F3BE7E", "#E08E3C", "#B4621B", "#7F4310")
_MOST_PARTS = 8
_UNITS = {"s": 1e6, "ms": 1e3, "µs": 1.0}


def advice_figures(recommendation: Recommendation) -> dict[str, Figure]:
    """By their titles. What was verified comes first, as it outranks the prediction."""
    figures = {}
    if verified := throughput_figure(recommendation):
        figures["Verified throughput: more is better"] = verified
    if predicted := breakdown_figure(recommendation):
        title = "Predicted attention time in an average step: less is better" if verified else ""
        figures[title] = predicted
    return figures


def throughput_figure(recommendation: Recommendation) -> Figure | None:
    best = recommendation.best
    served = {
        result: result.verified
        for result in sorted(recommendation.results, key=lambda result: result is not best)
        if result.verified and (result.setting.is_default or not result.exclusion)
    }
    if not served:
        return None
    medians = [trial.tokens_per_s or 0 for trial in served.values()]
    lows, highs = ([end(t.tokens_per_s_samples) for t in served.values()] for end in (min, max))
    ranges = {
        "array": [high - median for median, high in zip(medians, highs, strict=True)],
        "arrayminus": [median - low for median, low in zip(medians, lows, strict=True)],
        "color": style.INK,
        "thickness": 1.5,
    }
    colours = [_ADVISED if result is best else style.GREY for result in served]
    bars = {"x": medians, "marker": {"color": colours}, "error_x": ranges, "hoverinfo": "skip"}
    names = [marked_name(recommendation.question, result) for result in served]
    labels = [f"{median:,.0f}" for median in medians]
    title = "output tokens/s, with the range of the repeats"
    return _bar_chart([bars], names, highs, labels, title, margin_px=66)


def breakdown_figure(recommendation: Recommendation) -> Figure | None:
    """Each setting's attention time, by the steps that it goes to."""
    if not (results := timed(recommendation)):
        return None
    names = [marked_name(recommendation.question, result) for result in results]
    totals = [result.attention_us for result in results]
    unit = next((name for name, us in _UNITS.items() if max(totals) >= us), "µs")
    shades = {True: itertools.cycle(_DECODE_SHADES), False: itertools.cycle(_OTHER_SHADES)}
    bars = []
    for (is_decode, part), steps in _parts(recommendation).items():
        times = [sum(step.weight * each.times[step].us for step in steps) for each in results]
        hovers = [
            style.lines(name, part, f"{units.duration(us)}, {units.share(us / total)}")
            for name, us, total in zip(names, times, totals, strict=True)
        ]
        bar = {"name": style.escape(part), "x": [us / _UNITS[unit] for us in times]}
        look = {"marker": {"color": next(shades[is_decode])}}
        bars.append(bar | look | {"hoverinfo": "text", "hovertext": hovers})
    ends, labels = [us / _UNITS[unit] for us in totals], list(map(units.duration, totals))
    basis = "" if all(result.error is None for result in results) else "estimated "
    title, margin_px = f"{basis}attention time ({unit})", 130 + 10 * len(bars)
    return _bar_chart(bars, names, ends, labels, title, margin_px)


def _parts(recommendation: Recommendation) -> dict[tuple[bool, str], list[Step]]:
    """The steps by whether they are decodes, which come first, and by their names in the legend."""
    steps, results = recommendation.scenario.steps, timed(recommendation)
    by_time = sorted(steps, key=lambda s: -s.weight * sum(each.times[s].us for each in results))
    named = set(by_time[: _MOST_PARTS - 1] if len(steps) > _MOST_PARTS else steps)
    parts = defaultdict(list)
    for step in steps:
        own = (step.stage == "decode", step_name(step, recommendation.question.diffusion))
        parts[own if step in named else (False, "the other steps")].append(step)
    return dict(sorted(parts.items(), key=lambda item: not item[0][0]))


def _bar_chart(
    bars: list[Part],
    names: list[str],
    ends: list[float],
    labels: list[str],
    title: str,
    margin_px: int,
) -> Figure:
    """A stack of bars for each name, and a label at its end. The axis starts at zero, so that a
    small gain looks small, and runs past the longest stack to leave room for its label."""
    places, height = list(range(len(names))), margin_px + 30 * len(names)
    data = [{"type": "bar", "orientation": "h", "y": places} | each for each in bars]
    texts = {"text": [f"  {label}" for label in labels], "textposition": "middle right"}
    data.append(style.trace("text", ends, places, cliponaxis=False, showlegend=False, **texts))
    wrapped = ["<br>".join(map(style.escape, textwrap.wrap(name, 20))) for name in names]
    narrow = {
        "height": height + 30 + 12 * len(names),
        "margin": {"l": 130},
        "xaxis": {"range": [0, 1.5 * max(ends)]},
        "yaxis": {"ticktext": wrapped},
    }
    return style.figure(
        data,
        height,
        meta={"narrow": narrow},
        barmode="stack",
        showlegend="name" in bars[0],
        xaxis=style.axis(title, range=[0, 1.15 * max(ends)]),
        yaxis=style.downwards(names),
    )
