"""Pictures of a case that has not been measured yet: its requests' lengths, and its mask."""

import itertools

import numpy as np
from numpy.typing import NDArray

from attncore.cases.case import Case
from attncore.cases.spans import key_spans
from attncore.report.charts import style
from attncore.report.charts.style import Figure

_MAX_BARS = 256
_PIXELS = 96  # along each side of a mask
_ROWS_FOR_A_PIXEL = 4
_FAINTEST = 0.35  # a pixel with any attended pair is at least this dark, so that thin masks show
_QUERIES = "#E69F00"


def lengths_figure(case: Case, height: int) -> Figure:
    """A bar for each request, longest first. Of a very large batch, evenly spaced ones."""
    keys, queries = np.array(case.key_lengths), np.array(case.query_lengths)
    places = np.unique(np.linspace(0, case.batch - 1, _MAX_BARS).round().astype(int))
    shown = np.lexsort((-queries, -keys))[places]
    series = [("keys", keys, style.GOOD)]
    if (keys != queries).any() and queries.max() > 1:
        series.append(("queries", queries, _QUERIES))
    bars = [
        {
            "type": "bar",
            "name": name,
            "x": (places + 1).tolist(),
            "y": lengths[shown].tolist(),
            "width": (0.85 if len(places) < 64 else 1) * case.batch / len(places),
            "marker": {"color": shade},
            "hovertemplate": f"%{{y:,}} {name}<extra></extra>",
        }
        for name, lengths, shade in series
    ]
    return style.figure(
        bars,
        height,
        barmode="overlay",
        xaxis=style.axis("requests, longest first", tickvals=sorted({1, case.batch})),
        yaxis=style.axis("tokens" if bars[1:] else "keys (tokens)", nticks=4, tickformat=",d"),
    )


def mask_picture(case: Case, height: int) -> Figure:
    """The first head's mask, for the request with the most queries."""
    request = int(np.argmax(case.query_lengths))
    queries, keys = case.query_lengths[request], case.key_lengths[request]
    row_edges, key_edges = _edges(queries), _edges(keys)
    share = attended_share(case, request, row_edges, key_edges)
    heat = {
        "type": "heatmap",
        "z": np.where(share > 0, np.maximum(share, _FAINTEST), 0).round(2).tolist(),
        "x": key_edges.tolist(),
        "y": row_edges.tolist(),
        "zmin": 0,
        "zmax": 1,
        "showscale": False,
        "colorscale": [[0, style.faded(style.GREY, 0.14)], [1, style.GOOD]],
        "hoverinfo": "skip",
    }
    bare = {"showgrid": False, "tickformat": ",d", "constrain": "domain"}
    square = {"scaleanchor": "x"} if queries == keys else {}
    return style.figure(
        [heat],
        height,
        xaxis=style.axis("keys", tickvals=[0, keys], **bare),
        yaxis=style.axis("queries", tickvals=[0, queries], autorange="reversed", **bare, **square),
    )


def attended_share(
    case: Case, request: int, row_edges: NDArray[np.int64], key_edges: NDArray[np.int64]
) -> NDArray[np.float64]:
    """For each pixel, from a few of its rows: counting all would take minutes on a long case."""
    share = np.zeros((len(row_edges) - 1, len(key_edges) - 1))
    for pixel, (first, end) in enumerate(itertools.pairwise(row_edges)):
        rows = np.unique(np.linspace(first, end - 1, _ROWS_FOR_A_PIXEL).astype(np.int64))
        starts, stops = (ends.reshape(-1, 1) for ends in key_spans(case, request, rows))
        seen_before_edge = np.clip(key_edges, starts, stops).sum(axis=0)
        share[pixel] = np.diff(seen_before_edge) / np.diff(key_edges) / len(rows)
    return share


def _edges(tokens: int) -> NDArray[np.int64]:
    return np.unique(np.linspace(0, tokens, _PIXELS + 1).astype(np.int64))
