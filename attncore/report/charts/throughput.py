"""What the real engine served with each setting, and the charts that a recommendation has."""

import textwrap

from attncore.advice.question import Question
from attncore.advice.recommend import Recommendation
from attncore.report.charts import style
from attncore.report.charts.breakdown import breakdown_figure
from attncore.report.charts.style import Figure
from attncore.report.text.recommendation import marked_name
from attncore.report.text.trials import throughput_range

_ADVISED = "#009E73"


def advice_figures(question: Question, recommendation: Recommendation) -> dict[str, Figure]:
    """By their titles. What was verified comes first, as it outranks the prediction."""
    verified = throughput_figure(question, recommendation)
    predicted = breakdown_figure(question, recommendation)
    if not verified:
        return {"": predicted} if predicted else {}
    figures = {"Verified throughput: more is better": verified}
    if predicted:
        figures["Predicted attention time in an average step: less is better"] = predicted
    return figures


def throughput_figure(question: Question, recommendation: Recommendation) -> Figure | None:
    """The bars start at zero, so that a small gain looks small."""
    best = recommendation.best
    results = sorted(recommendation.results, key=lambda result: result is not best)
    served = [
        (result, trial)
        for result in results
        if (trial := result.verified) and (result.setting.is_default or not result.exclusion)
    ]
    if not served:
        return None
    names, places = [marked_name(question, result) for result, _ in served], range(len(served))
    medians = [trial.tokens_per_s or 0 for _, trial in served]
    lows, highs = ([end(trial.tokens_per_s_samples) for _, trial in served] for end in (min, max))
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": medians,
        "y": list(places),
        "marker": {"color": [_ADVISED if result is best else style.GREY for result, _ in served]},
        "error_x": {
            "array": [high - median for median, high in zip(medians, highs, strict=True)],
            "arrayminus": [median - low for median, low in zip(medians, lows, strict=True)],
            "color": style.INK,
            "thickness": 1.5,
        },
        "hoverinfo": "skip",
    }
    texts = [f"  {trial.tokens_per_s:,.0f} ({throughput_range(trial)})" for _, trial in served]
    labels = style.trace("text", highs, places, text=texts, textposition="middle right")
    height = 66 + 30 * len(served)
    wrapped = ["<br>".join(map(style.escape, textwrap.wrap(name, 20))) for name in names]
    narrow = {
        "height": height + 30 + 12 * len(served),
        "margin": {"l": 130},
        "xaxis": {"range": [0, 4 * max(highs)]},
        "yaxis": {"ticktext": wrapped},
    }
    title = "output tokens/s, with the range of the repeats"
    return style.figure(
        [bars, labels | {"cliponaxis": False}],
        height,
        meta={"narrow": narrow},
        showlegend=False,
        xaxis=style.axis(title, range=[0, 1.3 * max(highs)]),
        yaxis=style.downwards(names),
    )
