"""The Video page: the mask of sliding tile attention, and what kernels make of it."""

import math

import streamlit as st

from attncore.cases.build import make_case
from attncore.cases.describe import cross
from attncore.cases.work import pairs, theoretical_speedup
from attncore.report import findings, units
from attncore.report.figures import video
from attncore.report.slices import cut
from attncore.store.runs import Store
from pages.shared import data, text, url
from pages.shared.charts import chart, small_print
from pages.shared.detail import show_clicked
from pages.shared.filters import hold, pick_approximate, pick_baseline, pick_clock

MASK_FIELDS = {
    "canvas": ("Canvas (T×H×W tokens)", "12x48x80"),
    "tile": ("Tile (tokens)", "6x8x8"),
    "tile_window": ("Window (tiles)", "2x3x3"),
    "text_len": ("Text (tokens)", "256"),
}


def mask() -> None:
    with st.container(horizontal=True):
        given = {
            field: url.entry(label, f"mask.{field}", default, width=170)
            for field, (label, default) in MASK_FIELDS.items()
        }
        case = make_case({"workload": "video", "heads": 1, "head_dim": 64} | given)
        t, h, w = (
            int(url.select(f"Query {axis}", axis, list(map(str, range(n))), str(n // 2), width=90))
            for axis, n in zip("thw", case.tiling.grid, strict=True)
        )
    video.check_drawable(case)
    tiling = case.tiling
    text.say(
        f"Each tile sees {math.prod(tiling.extent):,} of {math.prod(tiling.grid):,} tiles: "
        f"{pairs(case):,} pairs per head, for a theoretical speedup of "
        f"{units.times(theoretical_speedup(case))}.",
        "finding",
    )
    left, right = st.columns([4, 5], vertical_alignment="center")
    with left:
        chart(video.mask_figure(case), "mask", clickable=False)
    with right:
        if figure := video.window_figure(case, (t, h, w)):
            chart(figure, "window", clickable=False)
    acts_as = ""
    if tiling.extent != tiling.window:
        acts_as = f"Here the window acts as {cross(tiling.extent)}. "
    text.small(
        f"{acts_as}An even size acts as the next odd one, up to the canvas. A window shifts at a "
        "border and never shrinks. Text sees everything, and is seen by everything."
    )


def measured() -> None:
    holders = [run for run in Store().list().runs if "video" in run.workloads]
    if not holders:
        text.empty("No run has video cases yet. Measure some with: attncore run video")
        return
    with st.container(horizontal=True, vertical_alignment="bottom"):
        runs = data.pick_runs(data.heaviest_first(holders, "video"), width=280)
        device = data.pick_device(runs, "video")
        rows = data.rows_of(runs, device, "video")
        view = data.view_of(
            runs,
            device,
            "video",
            pick_baseline(rows, 160),
            pick_clock(rows),
            pick_approximate(rows),
        )
        part = cut(view, ["tile_window"], hold)
    text.say(findings.finding(part.view), "finding")
    text.notice(" ".join(findings.warnings(part.view.rows)), "warn")
    for column, metric in zip(st.columns(2), ("speedup", "efficiency"), strict=True):
        with column:
            if figure := video.windows_figure(part, metric, 370):
                chart(figure, metric)
            else:
                text.empty(f"No {metric}: {view.against} has no correct time on the full window.")
    text.small(f"{part.caption} · {view.clock_name}", video.EFFICIENCY_CAPTION)
    small_print(part.view, "speedup")
    show_clicked(runs)


with st.container(gap="xsmall"):
    with st.container(horizontal=True, vertical_alignment="center"):
        text.say("Sliding tile attention", "title")
        views = {"measured": "Theoretical and actual", "mask": "The mask"}
        shown = url.switch("View", "view", views, label_visibility="collapsed")
    measured() if shown == "measured" else mask()
