"""The Video page: the mask of sliding tile attention, and what kernels make of it."""

import math
from collections.abc import Sequence

import pandas as pd
import streamlit as st

from attncore.analysis.defaults import best_first, subjects_of
from attncore.cases.build import make_case
from attncore.cases.describe import cross
from attncore.cases.work import pairs, theoretical_speedup
from attncore.report import units
from attncore.report.charts.catalogue import charts_on
from attncore.report.charts.chart import Chart, Controls
from attncore.report.charts.tile_mask import check_drawable, mask_figure, window_figure
from attncore.report.charts.video import one_canvas
from attncore.store.run_file import Run
from attncore.store.runs import Store
from pages.widgets import data, query, text, url
from pages.widgets.charts import chart, pick_chart, show_chart, show_warnings
from pages.widgets.detail import show_clicked
from pages.widgets.filters import pick_view

MASK_FIELDS = {
    "canvas": ("Canvas (T×H×W tokens)", "12x48x80"),
    "tile": ("Tile (tokens)", "6x8x8"),
    "tile_window": ("Window (tiles)", "2x3x3"),
    "text_len": ("Text (tokens)", "256"),
}
MASK_KEYS = [f"mask.{field}" for field in MASK_FIELDS]


def sizes_on_the_charts(holders: Sequence[Run]) -> dict[str, str]:
    """The canvas that the other tabs show, with its sparsest window."""
    if not holders:
        return {}
    runs = data.current_runs(holders)
    devices = [device for workload, device in sorted(subjects_of(runs[0])) if workload == "video"]
    device = query.get("device") if query.get("device") in devices else devices[0]
    part = one_canvas(data.view_of(runs, device, "video"), Controls.answering(query.choices()))
    row = part.view.rows.sort_values("theoretical_speedup").iloc[-1]
    return {field: str(row[field]) for field in MASK_FIELDS if pd.notna(row[field])}


def mask(usual: dict[str, str]) -> None:
    with st.container(horizontal=True):
        given = {
            field: url.entry(label, f"mask.{field}", usual.get(field, default), width=170)
            for field, (label, default) in MASK_FIELDS.items()
        }
        case = make_case({"workload": "video", "heads": 1, "head_dim": 64} | given)
        t, h, w = (
            int(url.select(f"Query {axis}", axis, list(map(str, range(n))), str(n // 2), width=90))
            for axis, n in zip("thw", case.tiling.grid, strict=True)
        )
    check_drawable(case)
    tiling = case.tiling
    acts_as = f"It acts as {cross(tiling.extent)}." if tiling.extent != tiling.window else ""
    text.conclusion(
        f"This window is {units.times(theoretical_speedup(case))} as fast as full attention, "
        "in theory.",
        f"Each tile sees {math.prod(tiling.extent):,} of {math.prod(tiling.grid):,} tiles, which "
        f"leaves {pairs(case):,} pairs for each head. That is "
        f"{units.share(1 / theoretical_speedup(case))} of the work, any text included. {acts_as}",
    )
    left, right = st.columns([4, 5], vertical_alignment="center")
    with left:
        chart(mask_figure(case, 400), "mask", clickable=False)
    with right:
        if figure := window_figure(case, (t, h, w)):
            chart(figure, "window", clickable=False)
    text.small("Left: which keys each query attends to. Right: what one query sees of the video.")
    text.folded(
        "How a window is read",
        "An even size acts as the next odd one, up to the canvas. A window shifts at a border and "
        "never shrinks. Text sees everything, and is seen by everything.",
        "A block of the left picture is blue if any of its pairs is attended, and darker the more "
        "are.",
    )


def measured(shown: Chart, holders: Sequence[Run]) -> None:
    if not holders:
        text.empty("No run has video cases yet. Measure some with: attncore run video")
        return
    with st.container(horizontal=True, vertical_alignment="bottom", gap="xsmall"):
        runs = data.pick_runs(holders, width=280, resets=MASK_KEYS)
        view = pick_view(runs, data.pick_device(runs, "video"), "video", in_a_row=True)
    show_warnings(view)
    show_chart(shown, view, resets=MASK_KEYS)
    show_clicked(runs)


with st.container(gap="xsmall"):
    answers = "How much faster HunyuanVideo's or Wan's attention gets if a tile sees only a window."
    with text.page_title("Sliding tile attention", answers):
        shown = pick_chart("video", "video", {"mask": "The mask"})
    with_video = best_first(data.worth_showing(Store().list().runs), "video")
    if shown == "mask":
        mask(sizes_on_the_charts(with_video))
    else:
        measured(charts_on("video", "video")[shown], with_video)
