"""The Video page: the mask of sliding tile attention, and what kernels make of it."""

import math
from collections.abc import Callable

import streamlit as st

from attncore.cases.build import make_case
from attncore.cases.describe import cross
from attncore.cases.work import pairs, theoretical_speedup
from attncore.report import findings, units
from attncore.report.charts import tradeoffs, video
from attncore.report.conclusions import Finding, fastest
from attncore.report.defaults import best_first
from attncore.report.frames import View
from attncore.report.slices import Slice, cut
from attncore.selection import TIE_RULE
from attncore.store.runs import Run, Store
from pages.widgets import data, text, url
from pages.widgets.charts import chart, small_print
from pages.widgets.detail import show_clicked
from pages.widgets.filters import hold, pick_approximate, pick_baseline, pick_clock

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
        chart(video.mask_figure(case, 400), "mask", clickable=False)
    with right:
        if figure := video.window_figure(case, (t, h, w)):
            chart(figure, "window", clickable=False)
    text.small("Left: which keys each query attends to. Right: what one query sees of the video.")
    text.folded(
        "How a window is read",
        "An even size acts as the next odd one, up to the canvas. A window shifts at a border and "
        "never shrinks. Text sees everything, and is seen by everything.",
        "A block of the left picture is blue if any of its pairs is attended, and darker the more "
        "are.",
    )


def choose_view(holders: list[Run]) -> tuple[data.Runs, View]:
    runs = data.pick_runs(holders, width=280)
    device = data.pick_device(runs, "video")
    rows = data.rows_of(runs, device, "video")
    choices = pick_baseline(rows, 160), pick_clock(rows), pick_approximate(rows)
    return runs, data.view_of(runs, device, "video", *choices)


def conclude(found: Finding, view: View) -> None:
    text.conclusion(found.sentence, found.details)
    text.notice(findings.verdict(view.rows) if findings.has_failures(view.rows) else "", "bad")
    text.notice(" ".join(findings.warnings(view.rows)), "warn")


def speedups(part: Slice, whole: View) -> None:
    found = fastest(part.view, whole)
    conclude(found.with_details("Speed says nothing of a video's quality."), part.view)
    if not (figure := video.windows_figure(part, "speedup", 370)):
        text.empty(f"No speedup: {whole.against} has no correct time on the full window.")
        small_print(part.view, metric="speedup")
        return
    left, right = st.columns([5, 2], gap="medium", vertical_alignment="center")
    with left:
        chart(figure, "speedup")
    with right:
        head, lines = video.window_table(part.view)
        text.table(lines, head)
    text.small(f"{part.caption} · {whole.clock_name}")
    small_print(part.view, TIE_RULE, metric="speedup")
    if figure := video.windows_figure(part, "efficiency", 340):
        text.say("How much of the theoretical speedup each kernel reaches", "finding")
        chart(figure, "efficiency")
        text.small(video.EFFICIENCY_CAPTION)


def quality(part: Slice, whole: View) -> None:
    rows = tradeoffs.with_quality(part.view)
    if rows.empty:
        text.empty(
            "What a window loses depends on the model, so it is measured only on your own Q, K and "
            "V.\nThese cases were not run on such tensors. With yours in the folder DIR, measure "
            "with: attncore run video --tensors DIR"
        )
        return
    conclude(tradeoffs.quality_finding(rows, whole.against), part.view)
    chart(tradeoffs.quality_figure(rows, whole.against, 370), "quality")
    text.small(tradeoffs.QUALITY_CAPTION, f"{part.caption} · {whole.clock_name}")
    small_print(part.view, metric="speedup")


def measured(draw: Callable[[Slice, View], None]) -> None:
    if not (holders := best_first(Store().list().runs, "video")):
        text.empty("No run has video cases yet. Measure some with: attncore run video")
        return
    with st.container(horizontal=True, vertical_alignment="bottom", gap="xsmall"):
        runs, view = choose_view(holders)
        part = cut(view, ["tile_window"], hold)
    draw(part, view)
    show_clicked(runs)


with st.container(gap="xsmall"):
    answers = "How much faster a video model's attention gets when each tile sees only a window."
    with text.page_header("Sliding tile attention", answers):
        views = {"measured": "Speedup", "quality": "Quality", "mask": "The mask"}
        shown = url.switch("View", "view", views, label_visibility="collapsed")
    if shown == "mask":
        mask()
    else:
        measured(quality if shown == "quality" else speedups)
