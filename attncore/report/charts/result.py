"""Figures of one result: its samples, and where its error is."""

import json
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from attncore.report.charts import style
from attncore.report.charts.metrics import time_unit
from attncore.report.charts.style import Figure, Part
from attncore.report.text.result import clocks_of_result
from attncore.result import TENSOR_NAMES
from attncore.store.schema import Row

# By the logarithm of error over bound. The colour jumps where the error passes its bound.
_SHADES = {-1: "#BBD7EA", 0: style.GOOD, 1e-9: "#F7C09B", 2: "#B3261E"}
_COLOUR_BAR = {
    "title": {"text": "error ÷ allowed", "side": "right"},
    "thickness": 12,
    "tickvals": [-1, 0, 1, 2],
    "ticktext": ["≤ 0.1×", "1×", "10×", "≥ 100×"],
}


def samples_figure(row: Row, clock: str) -> Figure | None:
    samples, median = row[f"{clock}_samples_us"], row[f"{clock}_us"]
    if not samples or not median:
        return None
    unit, step = time_unit(median)
    order, times = range(1, len(samples) + 1), np.array(samples, dtype=float) / step
    marker = {"color": style.colour(row["backend"]), "size": 7}
    dots = style.trace("markers", order, times, marker=marker, hoverinfo="y")
    across = style.axis("sample, in the order taken", dtick=math.ceil(len(samples) / 6))
    up = style.axis(f"{clocks_of_result(row)[clock]} time ({unit})")
    return style.figure([dots], 170, across, up, shapes=[style.rule("y", median / step)])


def error_map_figure(error_map: str | None) -> Figure | None:
    """The worst error in each bin, as a multiple of what is allowed.

    One request is drawn as heads by rows. Several are drawn as requests by rows and by heads.
    """
    try:
        found = json.loads(error_map or "")
        name, of_keys = TENSOR_NAMES[found["tensor"]], found["tensor"] in ("dk", "dv")
        slots = (f"{'key' if of_keys else 'query row'} of {name}", int(found["slot_step"]))
        heads = ("KV head" if of_keys else "head", int(found["head_step"]))
        down, panels = heads, {slots: _grid(found["ratio"])}
        if "request_step" in found:
            down = ("request", int(found["request_step"]))
            panels[slots] = _grid(found["request_by_slot"])
            panels[heads] = _grid(found["request_by_head"])
            if panels[slots].shape[1] == 1:  # a decode has one row
                del panels[slots]
    except (ValueError, TypeError, KeyError, RecursionError):
        return None
    data = [
        _heatmap(ratio, across[1], down[1]) | style.in_panel(n) | {"showscale": n == 0}
        for n, (across, ratio) in enumerate(panels.items())
    ]
    y_axis = _binned_axis(*down, bins=len(next(iter(panels.values()))))
    figure = style.panels(data, [""] * len(data), style.axis(" "), y_axis, 280)
    for n, ((title, step), ratio) in enumerate(panels.items()):
        title += f"; a cell is the worst of {step:,}" if step > 1 else ""
        title += "; blank: not compared" if n == 0 and np.isnan(ratio).any() else ""
        figure["layout"][f"xaxis{style.panel_ref(n)}"] |= _binned_axis(title, step, ratio.shape[1])
    return figure


def _grid(lines: Any) -> NDArray[np.float64]:
    grid = np.array(lines, dtype=float)
    if grid.ndim != 2 or not grid.size:
        raise ValueError("an error map is a grid")
    return grid


def _binned_axis(title: str, step: int, bins: int) -> Part:
    return style.axis(title, showgrid=False, tickformat=",d", dtick=step * math.ceil(bins / 5))


def _heatmap(ratio: NDArray[np.float64], x_step: int, y_step: int) -> Part:
    x = [x_step * n - 0.5 for n in range(ratio.shape[1] + 1)]
    y = [y_step * n - 0.5 for n in range(ratio.shape[0] + 1)]
    cells = style.heatmap(np.log10(ratio.clip(0.1, 100)), _SHADES, x=x, y=y, xgap=1, ygap=1)
    texts = [[f"{each:g}× the allowed error" for each in line] for line in ratio]
    hovers = {"hovertext": texts, "hoverinfo": "text", "hoverongaps": False}
    return cells | hovers | {"colorbar": _COLOUR_BAR}
