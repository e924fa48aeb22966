"""Sliding tile attention: its mask, and how much of the saved work becomes saved time."""

import itertools
import math

import numpy as np

from attncore.cases.case import Case
from attncore.cases.masks.tiles import Triple
from attncore.cases.spans import block_coverage, key_spans
from attncore.errors import InputError
from attncore.report import fields
from attncore.report.figures import style
from attncore.report.figures.style import Figure
from attncore.report.figures.trend import trend_figure
from attncore.report.slices import Slice

EFFICIENCY_CAPTION = (
    "Theoretical speedup is the full window's attended pairs over this window's, text included. "
    "Efficiency is actual over theoretical, and passes 100% where a kernel is faster than the "
    "baseline on dense work too."
)
_BLOCKS = 320  # along each side of the mask's picture
_MAX_SPANS = 2_000_000  # about a second of counting
_MAX_TILES_DRAWN = 50_000
_UNSEEN, _QUERY = style.faded(style.GREY, 0.14), "#E69F00"


def check_drawable(case: Case) -> None:
    tiles, (frames, rows, _) = math.prod(case.tiling.grid), case.tiling.extent
    if tiles * frames * rows > _MAX_SPANS:
        raise InputError(f"{tiles:,} tiles are too many to draw with this window; use larger tiles")


def mask_figure(case: Case, height: int = 440) -> Figure:
    """Queries by keys. Each block is shaded by the share of its pairs that are attended."""
    tile = case.tiling.tile_tokens
    block = tile * math.ceil(case.seq_len / tile / _BLOCKS)
    edges = np.minimum(np.arange(0, case.seq_len + block, block), case.seq_len)
    share = block_coverage(case, 0, block) / np.outer(np.diff(edges), np.diff(edges))
    heat = {
        "type": "heatmap",
        "z": share.round(3).tolist(),
        "x": edges.tolist(),
        "y": edges.tolist(),
        "zmin": 0,
        "zmax": 1,
        "showscale": False,
        "colorscale": [[0, _UNSEEN], [1, style.GOOD]],
        "hovertemplate": "%{z:.0%} of these pairs are attended<extra></extra>",
    }
    square = {"showgrid": False, "constrain": "domain", "tickformat": ",d", "nticks": 5}
    return style.figure(
        [heat],
        height,
        xaxis=style.axis("key (tokens, in tile order)", **square),
        yaxis=style.axis("query (tokens)", autorange="reversed", scaleanchor="x", **square),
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
    wide, (tall, broad) = min(wide, grid[0]), (grid[1] + 1, grid[2] + 1)
    sheet = np.full((math.ceil(grid[0] / wide) * tall, wide * broad - 1), np.nan)
    notes = []
    for t, frame in enumerate(frames):
        top, left = t // wide * tall + 1, t % wide * broad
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
        xaxis=style.axis("width (tiles)", range=[-0.5, sheet.shape[1] - 0.5], **bare),
        yaxis=style.axis("height (tiles)", range=[len(sheet) - 0.5, -0.5], scaleanchor="x", **bare),
    )


def windows_figure(part: Slice, metric: str, height: int = 400) -> Figure | None:
    """`speedup` or `efficiency` for each window of a slice along `tile_window`, densest first."""
    rows, by_window = part.view.rows, fields.column("tile_window")
    theory = rows.groupby(by_window, observed=True)["theoretical_speedup"].first().sort_values()
    order = [str(window) for window in theory.index]
    figure = trend_figure(part, metric, height, order)
    if not figure:
        return None
    ticks = figure["layout"]["xaxis"]["ticktext"]
    for place, ratio in enumerate(theory):
        ticks[place] += "<br>full" if ratio == 1 else f"<br>{1 / ratio:.0%} dense"
    levels = theory.tolist() if metric == "speedup" else [100] * len(order)
    figure["layout"]["shapes"] = []
    figure["data"].append(
        {
            "type": "scatter",
            "mode": "lines",
            "name": "theoretical",
            "hoverinfo": "skip",
            "x": [*itertools.chain(*((n - 0.45, n + 0.45, None) for n in range(len(order))))],
            "y": [*itertools.chain(*((level, level, None) for level in levels))],
            "line": {"color": style.GREY, "width": 2.5, "dash": "4px,3px"},
        }
    )
    return figure
