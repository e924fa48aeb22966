"""Pictures of the mask of sliding tile attention."""

import math

import numpy as np

from attncore.cases.case import Case
from attncore.cases.masks.tiles import Triple
from attncore.cases.spans import block_coverage, key_spans
from attncore.errors import InputError
from attncore.report.charts import style
from attncore.report.charts.style import Figure

_BLOCKS = 200  # along each side of the mask's picture, so that each has a pixel on a phone
_FAINTEST = 1e-6  # the least share that a block with any attended pair is drawn with
_MAX_SPANS = 2_000_000  # about a second of counting
_MAX_TILES_DRAWN = 50_000
_UNSEEN, _QUERY = style.faded(style.GREY, 0.14), "#E69F00"


def check_drawable(case: Case) -> None:
    tiles, (frames, rows, _) = math.prod(case.tiling.grid), case.tiling.extent
    if tiles * frames * rows > _MAX_SPANS:
        raise InputError(f"{tiles:,} tiles are too many to draw with this window; use larger tiles")


def mask_figure(case: Case, height: int = 440) -> Figure:
    """Queries by keys. A block with any attended pair shows, and is darker the more it has."""
    tile = case.tiling.tile_tokens
    block = tile * math.ceil(case.seq_len / tile / _BLOCKS)
    edges = np.minimum(np.arange(0, case.seq_len + block, block), case.seq_len)
    share = block_coverage(case, 0, block) / np.outer(np.diff(edges), np.diff(edges))
    heat = {
        "type": "heatmap",
        "z": np.where(share > 0, share.clip(_FAINTEST), 0).round(6).tolist(),
        "x": edges.tolist(),
        "y": edges.tolist(),
        "zmin": 0,
        "zmax": 1,
        "showscale": False,
        "colorscale": [[0, _UNSEEN], [_FAINTEST, style.faded(style.GOOD, 0.6)], [1, style.GOOD]],
        "hovertemplate": "%{z:.2~p} of these pairs are attended<extra></extra>",
    }
    square = {"showgrid": False, "constrain": "domain", "tickformat": ",d", "nticks": 5}
    return style.figure(
        [heat],
        height,
        xaxis=style.axis("key (tokens, in tile order)", **square),
        yaxis=style.axis("query (tokens)", autorange="reversed", scaleanchor="x", **square),
        meta={"narrow": {"height": 340}},
    )


def window_figure(case: Case, query: Triple, height: int = 330) -> Figure | None:
    """The canvas, a panel for each step in time, with the tiles that one query tile sees."""
    grid, firsts = case.tiling.grid, case.tiling.starts
    if math.prod(grid) > _MAX_TILES_DRAWN:
        return None
    seen = np.zeros(math.prod(grid))
    starts, stops = key_spans(case, 0, firsts[np.ravel_multi_index(query, grid)])
    for start, stop in zip(starts, stops, strict=True):
        seen[(firsts[:-1] >= start) & (firsts[:-1] < stop)] = 1
    frames = seen.reshape(grid)
    frames[query] = 2
    wide = math.ceil(math.sqrt(grid[0] * grid[1] / grid[2] * 1.5))
    wide = min(wide, grid[0])
    space = math.ceil(wide * grid[2] / 24)  # between panels, and enough for a label
    tall, broad = grid[1] + space, grid[2] + space
    sheet = np.full((math.ceil(grid[0] / wide) * tall, wide * broad - space), np.nan)
    notes = []
    for t, frame in enumerate(frames):
        top, left = t // wide * tall + space, t % wide * broad
        sheet[top : top + grid[1], left : left + grid[2]] = frame
        notes.append(
            {
                "text": f"t = {t}",
                "x": left - 0.5,
                "y": top - 0.5,
                "xanchor": "left",
                "yanchor": "bottom",
                "showarrow": False,
                "borderpad": 0,
            }
        )
    gap = 2 if sheet.shape[1] < 80 else 0
    heat = {
        "type": "heatmap",
        "z": list(map(style.numbers, sheet)),
        "zmin": 0,
        "zmax": 2,
        "colorscale": [[0, _UNSEEN], [0.5, style.GOOD], [1, _QUERY]],
        "showscale": False,
        "xgap": gap,
        "ygap": gap,
        "hoverinfo": "skip",
    }
    keys = [
        style.key_entry(name, symbol="square", color=shade)
        for name, shade in (("the query's tile", _QUERY), ("tiles that it sees", style.GOOD))
    ]
    bare = {"showgrid": False, "showticklabels": False, "constrain": "domain"}
    return style.figure(
        [heat, *keys],
        height,
        annotations=notes if grid[0] <= 12 else [],
        showlegend=True,
        meta={"narrow": {"height": 280}},
        xaxis=style.axis("width (tiles)", range=[-0.5, sheet.shape[1] - 0.5], **bare),
        yaxis=style.axis("height (tiles)", range=[len(sheet) - 0.5, -0.5], scaleanchor="x", **bare),
    )
