"""The lengths of a server's requests."""

import numpy as np

from attncore.report.charts import style
from attncore.report.charts.style import Figure
from attncore.traffic.mixes import Traffic

_PERCENTS = np.arange(101)


def traffic_figure(traffic: Traffic) -> Figure:
    """For each kind of length, the share of requests that are no longer than so many tokens."""
    prompts, outputs, counts, cached = traffic.columns
    curves = [("prompt", prompts, style.GOOD, "solid"), ("output", outputs, "#E69F00", "solid")]
    if cached.any():
        curves.insert(1, ("prompt, less what is cached", prompts - cached, style.GOOD, "dot"))
    data = []
    for name, lengths, colour, dash in curves:
        order = np.argsort(lengths)
        up_to = np.cumsum(counts[order])
        percentiles = lengths[order][np.searchsorted(100 * up_to, _PERCENTS * up_to[-1])]
        texts = [
            f"{name}: {percent}% have at most {tokens:,.0f} tokens"
            for percent, tokens in enumerate(percentiles)
        ]
        texts[0] = f"{name}: the shortest has {percentiles[0]:,.0f} tokens"
        line = {"color": colour, "dash": dash, "shape": "hv"}
        # A logarithmic axis has no place for an output of no tokens.
        places = percentiles.clip(1)
        data.append(style.trace("lines", places, _PERCENTS, name=name, line=line, hovertext=texts))
    return style.figure(
        data,
        260,
        meta={"narrow": {"xaxis": {"tickformat": "~s"}}},
        xaxis=style.log_axis("tokens", [x for curve in data for x in curve["x"]]),
        yaxis=style.axis("requests up to this length", range=[0, 102], ticksuffix="%", dtick=25),
    )
