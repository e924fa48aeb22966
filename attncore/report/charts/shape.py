"""Pictures of a case that has not been measured yet: its requests' lengths, and its mask."""

import itertools

import numpy as np
from numpy.typing import NDArray

from attncore.cases.case import Case
from attncore.cases.masks.band import Ints
from attncore.cases.spans import key_spans
from attncore.report.charts import style
from attncore.report.charts.style import Figure, Part

_MAX_BARS = 256
_PIXELS = 96  # along each side of a mask
_ROWS_FOR_A_PIXEL = 4
_FAINTEST = 1e-6  # the least share that a pixel with any attended pair is drawn with
UNSEEN, QUERIES = style.faded(style.GREY, 0.14), "#E69F00"

Shares = NDArray[np.float64]  # for each pixel, the share of its pairs that are attended


def lengths_figure(case: Case, height: int) -> Figure:
    """A bar for each request, longest first. Of a very large batch, evenly spaced ones."""
    keys, queries = np.array(case.key_lengths), np.array(case.query_lengths)
    places = np.unique(np.linspace(0, case.batch - 1, _MAX_BARS).round().astype(int))
    shown = np.lexsort((-queries, -keys))[places]
    series = [("keys", keys, style.GOOD)]
    if (keys != queries).any() and queries.max() > 1:
        series.append(("queries", queries, QUERIES))
    width = (0.85 if len(places) < 64 else 1) * case.batch / len(places)
    data = []
    for name, lengths, shade in series:
        bars = style.trace("bar", places + 1, lengths[shown], name=name, width=width)
        hover = {"hoverinfo": "y", "hovertemplate": f"%{{y:,}} {name}<extra></extra>"}
        data.append(bars | hover | {"marker": {"color": shade}})
    across = style.axis("requests, longest first", tickvals=sorted({1, case.batch}))
    up = style.axis("tokens" if data[1:] else "keys (tokens)", nticks=4, tickformat=",d")
    return style.figure(data, height, across, up, showlegend=len(data) > 1)


def mask_picture(case: Case, height: int) -> Figure:
    """The first head's mask, for the request with the most queries."""
    request = int(np.argmax(case.query_lengths))
    queries, keys = case.query_lengths[request], case.key_lengths[request]
    row_edges, key_edges = _edges(queries), _edges(keys)
    share = _attended_share(case, request, row_edges, key_edges)
    heat = mask_heatmap(share, row_edges, key_edges)
    bare = {"showgrid": False, "tickformat": ",d", "constrain": "domain"}
    square = {"scaleanchor": "x"} if queries == keys else {}
    across = style.axis("keys", tickvals=[0, keys], **bare)
    up = style.axis("queries", tickvals=[0, queries], autorange="reversed", **bare, **square)
    return style.figure([heat], height, across, up)


def mask_heatmap(share: Shares, row_edges: Ints, key_edges: Ints) -> Part:
    """A pixel with any attended pair shows, however thin the mask, and is darker with more."""
    shades = {0: UNSEEN, _FAINTEST: style.faded(style.GOOD, 0.6), 1: style.GOOD}
    shown = np.where(share > 0, share.clip(_FAINTEST), 0).round(6)
    return style.heatmap(shown, shades, x=key_edges.tolist(), y=row_edges.tolist())


def _attended_share(case: Case, request: int, row_edges: Ints, key_edges: Ints) -> Shares:
    """For each pixel, from a few of its rows: counting all would take minutes on a long case."""
    share = np.zeros((len(row_edges) - 1, len(key_edges) - 1))
    for pixel, (first, end) in enumerate(itertools.pairwise(row_edges)):
        rows = np.unique(np.linspace(first, end - 1, _ROWS_FOR_A_PIXEL).astype(np.int64))
        starts, stops = (ends.reshape(-1, 1) for ends in key_spans(case, request, rows))
        seen_before_edge = np.clip(key_edges, starts, stops).sum(axis=0)
        share[pixel] = np.diff(seen_before_edge) / np.diff(key_edges) / len(rows)
    return share


def _edges(tokens: int) -> Ints:
    return np.unique(np.linspace(0, tokens, _PIXELS + 1).astype(np.int64))
