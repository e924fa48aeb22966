"""Pictures of the mask of sliding tile attention."""

import math

import numpy as np

from attncore.cases.case import Case
from attncore.cases.masks.tiles import Triple
from attncore.cases.spans import block_coverage, key_spans
from attncore.errors import InputError
from attncore.report.charts import style
from attncore.report.charts.shape import QUERIES, UNSEEN, mask_heatmap
from attncore.report.charts.style import Figure

_BLOCKS = 200  # along each side of the mask's picture, so that each has a pixel on a phone
_MAX_SPANS = 2_000_000  # about a second of counting
_MAX_TILES_DRAWN = 50_000


def check_drawable(case: Case) -> None:
    tiles, (frames, rows, _) = math.prod(case.tiling.grid), case.tiling.extent
    if tiles * frames * rows > _MAX_SPANS:
        raise InputError(f"{tiles:,} tiles are too many to draw with this window; use larger tiles")


def mask_figure(case: Case, height: int = 440) -> Figure:
    """Queries by keys, in blocks of whole tiles whose pairs are counted exactly."""
    tile = case.tiling.tile_tokens
    block = tile * math.ceil(case.seq_len / tile / _BLOCKS)
    edges = np.minimum(np.arange(0, case.seq_len + block, block), case.seq_len)
    share = block_coverage(case, 0, block) / np.outer(np.diff(edges), np.diff(edges))
    hover = "%{z:.2~p} of these pairs are attended<extra></extra>"
    square = {"showgrid": False, "constrain": "domain", "tickformat": ",d", "nticks": 5}
    across = style.axis("key (tokens, in tile order)", **square)
    up = style.axis("query (tokens)", autorange="reversed", scaleanchor="x", **square)
    heat = mask_heatmap(share, edges, edges) | {"hoverinfo": "z", "hovertemplate": hover}
    return style.figure([heat], height, across, up, meta={"narrow": {"height": 340}})


def window_figure(case: Case, query: Triple) -> Figure | None:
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
    wide = min(math.ceil(math.sqrt(grid[0] * grid[1] / grid[2] * 1.5)), grid[0])
    space = math.ceil(wide * grid[2] / 24)  # between panels, and enough for a label
    tall, broad = grid[1] + space, grid[2] + space
    sheet = np.full((math.ceil(grid[0] / wide) * tall, wide * broad - space), np.nan)
    corner = {"xanchor": "left", "yanchor": "bottom", "showarrow": False, "borderpad": 0}
    notes = []
    for t, frame in enumerate(frames):
        top, left = t // wide * tall + space, t % wide * broad
        sheet[top : top + grid[1], left : left + grid[2]] = frame
        notes.append({"text": f"t = {t}", "x": left - 0.5, "y": top - 0.5} | corner)
    gap = 2 if sheet.shape[1] < 80 else 0
    data = [
        style.heatmap(sheet, {0: UNSEEN, 1: style.GOOD, 2: QUERIES}, xgap=gap, ygap=gap),
        style.key_entry("the query's tile", symbol="square", color=QUERIES),
        style.key_entry("tiles that it sees", symbol="square", color=style.GOOD),
    ]
    bare = {"showgrid": False, "showticklabels": False, "constrain": "domain"}
    across = style.axis("width (tiles)", range=[-0.5, sheet.shape[1] - 0.5], **bare)
    up = style.axis("height (tiles)", range=[len(sheet) - 0.5, -0.5], scaleanchor="x", **bare)
    layout = {"annotations": notes if grid[0] <= 12 else [], "meta": {"narrow": {"height": 280}}}
    return style.figure(data, 330, across, up, **layout)
