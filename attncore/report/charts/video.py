"""Sliding tile attention: its mask, and how much of the saved work becomes saved time."""

import itertools
import math

import numpy as np

from attncore.cases.case import Case
from attncore.cases.masks.tiles import Triple
from attncore.cases.spans import block_coverage, key_spans
from attncore.errors import InputError
from attncore.report import fields, units
from attncore.report.charts import style
from attncore.report.charts.style import Figure
from attncore.report.charts.trend import trend_figure
from attncore.report.frames import View
from attncore.report.slices import Slice

EFFICIENCY_CAPTION = (
    "Theoretical speedup is the full window's attended pairs over this window's, text included. "
    "Efficiency is actual over theoretical, and passes 100% where a kernel is faster than the "
    "baseline on dense work too."
)
THEORY_CAPTION = (
    "A dot is one backend on one canvas and window. Theoretical speedup is how many times less "
    "work the window leaves. A kernel can pass it by being faster than the baseline on any work."
)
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
        ticks[place] += "<br>dense" if ratio == 1 else f"<br><b>{units.times(ratio)}</b>"
    figure["layout"]["xaxis"]["title"]["text"] += ", and its theoretical speedup"
    figure["layout"]["meta"]["min_width"] = 60 + 48 * len(order)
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


def theory_figure(view: View, height: int) -> Figure | None:
    """Actual against theoretical speedup, for every sparse case of a view."""
    rows = view.rows[view.rows["competes"] & (view.rows["theoretical_speedup"] > 1)]
    rows = rows.dropna(subset="speedup")
    if rows.empty:
        return None
    reach = 1.05 * rows["theoretical_speedup"].max()
    theory = {
        "type": "scatter",
        "mode": "lines",
        "name": "theoretical",
        "hoverinfo": "skip",
        "x": [1, reach],
        "y": [1, reach],
        "line": {"color": style.GREY, "width": 2, "dash": "4px,3px"},
    }
    return style.figure(
        [*style.dots(rows, "theoretical_speedup", "speedup", 8), theory],
        height,
        showlegend=True,
        xaxis=style.axis("theoretical speedup of the window (×)", rangemode="tozero"),
        yaxis=style.axis("actual speedup (×)", rangemode="tozero"),
    )


def window_table(view: View) -> tuple[list[str], list[list[str]]]:
    """Headings, and for each window its theoretical speedup beside the best that was measured."""
    rows = view.rows.assign(rated=view.rows["speedup"].where(view.rows["competes"]))
    best = rows.sort_values("rated", ascending=False).drop_duplicates("case_id")
    lines = [
        [
            row["by_tile_window"],
            units.share(1 / row["theoretical_speedup"]),
            units.times(row["theoretical_speedup"]),
            units.times(row["rated"]),
        ]
        for row in best.sort_values("theoretical_speedup").to_dict("records")
    ]
    return ["window", "work left", "theoretical", "best actual"], lines
