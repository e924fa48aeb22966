"""Figures of one result: its samples, and where its error is."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from attncore.report.figures import style
from attncore.report.figures.style import Figure
from attncore.report.metrics import time_unit

TENSOR_NAMES = {"out": "output", "dq": "dQ", "dk": "dK", "dv": "dV"}
_SHADES = [[0, "#BBD7EA"], [1 / 3, style.GOOD], [1 / 3, "#F7C09B"], [1, "#B3261E"]]


def samples_figure(row: Mapping[str, Any], clock: str) -> Figure | None:
    samples, median = row[f"{clock}_samples_us"], row[f"{clock}_us"]
    if not samples or not median:
        return None
    unit, step = time_unit(median)
    dots = {
        "type": "scatter",
        "mode": "markers",
        "x": list(range(1, len(samples) + 1)),
        "y": style.numbers(np.array(samples, dtype=float) / step),
        "marker": {"color": style.colour(row["backend"]), "size": 7},
        "hoverinfo": "y",
    }
    name = "wall" if row["timing_method"] == "wall" else clock
    return style.figure(
        [dots],
        170,
        showlegend=False,
        shapes=[style.rule("y", median / step)],
        xaxis=style.axis("sample, in the order taken", dtick=math.ceil(len(samples) / 6)),
        yaxis=style.axis(f"{name} time ({unit})"),
    )


def error_map_figure(error_map: str | None, height: int = 280) -> Figure | None:
    """The worst error in each bin of heads by rows, as a multiple of what is allowed."""
    try:
        found = json.loads(error_map or "")
        ratio = np.array(found["ratio"], dtype=float)
        heads, slots = ratio.shape
        slot_step, head_step = int(found["slot_step"]), int(found["head_step"])
        name, of_keys = TENSOR_NAMES[found["tensor"]], found["tensor"] in ("dk", "dv")
    except (ValueError, TypeError, KeyError, RecursionError):
        return None
    heat = {
        "type": "heatmap",
        "z": [style.numbers(line) for line in np.log10(ratio.clip(0.1, 100))],
        "x": [slot_step * n - 0.5 for n in range(slots + 1)],
        "y": [head_step * n - 0.5 for n in range(heads + 1)],
        "hovertext": [[f"{x:g}× the allowed error" for x in line] for line in ratio],
        "hoverinfo": "text",
        "hoverongaps": False,
        "xgap": 1,
        "ygap": 1,
        "zmin": -1,
        "zmax": 2,
        "colorscale": _SHADES,
        "colorbar": {
            "title": {"text": "error ÷ allowed", "side": "right"},
            "thickness": 12,
            "tickvals": [-1, 0, 1, 2],
            "ticktext": ["≤ 0.1×", "1×", "10×", "≥ 100×"],
        },
    }
    across = f"{'key' if of_keys else 'query row'} of {name} (tokens); blank: not sampled"
    every = head_step * math.ceil(heads / 8)
    return style.figure(
        [heat],
        height,
        xaxis=style.axis(across, showgrid=False, tickformat=",d"),
        yaxis=style.axis("KV head" if of_keys else "head", showgrid=False, dtick=every),
    )
