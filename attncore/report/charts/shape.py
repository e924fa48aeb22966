"""Pictures of a case: its requests' lengths, and its mask."""

import zlib

import numpy as np

from attncore.cases.case import Case
from attncore.cases.masks.mask import Ints, Shares, pixel_edges
from attncore.report.charts import style
from attncore.report.charts.style import Figure, Part
from attncore.store.schema import Row, case_of

_MAX_BARS = 256
_FAINTEST = 1e-6  # the least share that a pixel with any attended pair is drawn with
UNSEEN, QUERIES = style.faded(style.GREY, 0.14), "#E69F00"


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
    share = case.mask.picture(request, queries, keys)
    heat = mask_heatmap(share, pixel_edges(queries), pixel_edges(keys))
    bare = {"showgrid": False, "tickformat": ",d", "constrain": "domain"}
    square = {"scaleanchor": "x"} if queries == keys else {}
    across = style.axis("keys", tickvals=[0, keys], **bare)
    up = style.axis("queries", tickvals=[0, queries], autorange="reversed", **bare, **square)
    return style.figure([heat], height, across, up)


def stored_mask_figure(row: Row) -> Figure | None:
    """A user's mask, from the summary that its result keeps."""
    try:
        return mask_picture(case_of(row), height=220) if row["mask_mod"] else None
    except (ValueError, TypeError, KeyError, zlib.error):  # a file from elsewhere may hold anything
        return None


def mask_heatmap(share: Shares, row_edges: Ints, key_edges: Ints) -> Part:
    """A pixel with any attended pair shows, however thin the mask, and is darker with more."""
    shades = {0: UNSEEN, _FAINTEST: style.faded(style.GOOD, 0.6), 1: style.GOOD}
    shown = np.where(share > 0, share.clip(_FAINTEST), 0).round(6)
    return style.heatmap(shown, shades, x=key_edges.tolist(), y=row_edges.tolist())
