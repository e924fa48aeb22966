"""The Explore page: one workload of some runs, as charts and as a table."""

from functools import partial
from typing import Any

import pandas as pd
import streamlit as st

from attncore.exchange.export import table_csv
from attncore.report import fields, findings, slices
from attncore.report.figures import roofline, winners
from attncore.report.figures.ranking import ranking_figure
from attncore.report.figures.trend import trend_figure
from attncore.report.frames import View, workloads_of
from attncore.report.metrics import METRICS, default_metric
from attncore.report.ranking import mean_ranking, ranking_caption
from attncore.report.wide import wide_table
from attncore.result import PASSED
from pages.shared import data, text, url
from pages.shared.charts import chart, sampling_note, small_print
from pages.shared.detail import show_clicked
from pages.shared.downloads import export_menu
from pages.shared.filters import hold, narrowed, pick_approximate, pick_baseline, pick_clock


def nothing_to_draw(view: View) -> None:
    if view.rows["status"].isin(PASSED).any() and view.rows["call_us"].isna().all():
        text.empty("These results were checked but not timed. The Correctness page shows them.")
    else:
        text.empty("There is nothing to draw for this choice.")


def choose_view(runs: data.Runs) -> View:
    device = data.pick_device(runs)
    workload = url.select("Workload", "workload", workloads_of(data.rows_of(runs, device, None)))
    rows = data.rows_of(runs, device, workload)
    baseline, clock = pick_baseline(rows), pick_clock(rows, "stretch")
    view = data.view_of(runs, device, workload, baseline, clock, pick_approximate(rows))
    names = sorted(view.rows["backend"].unique())
    if chosen := url.several("Backends", "backend", names, placeholder="All", wrap=True):
        return view.filtered(view.rows["backend"].isin(chosen))
    return view


def choose_field(label: str, key: str, options: list[str], default: str | None) -> list[str]:
    """One field, or none if "none" is among the options and is chosen."""
    names = {field: "none" if field == "none" else fields.name(field) for field in options}
    chosen = url.select(label, key, names, default or "none", width=158)
    return [] if chosen == "none" else [chosen]


def trend(view: View) -> None:
    with st.container(horizontal=True, gap="xsmall"):
        metric = url.select("Show", "metric", METRICS, default_metric(view), width=126)
        [x] = choose_field("Against", "x", view.swept or ["phase"], slices.default_x(view))
        few = [f for f in view.swept if len(fields.values_of(view.cases, f)) <= slices.MAX_PANELS]
        options = ["none", *(field for field in few if field != x)]
        facet = choose_field("Panels", "facet", options, slices.default_facet(view, x))
        part = slices.cut(view, [x, *facet], hold)
    if figure := trend_figure(part, metric):
        chart(figure, "trend")
        text.small(
            f"{part.caption} · {view.clock_name}",
            "Whiskers are 95% intervals, drawn where they are wider than 1%.",
        )
    else:
        nothing_to_draw(view)
    small_print(part.view, metric)


def winner_map(view: View) -> None:
    with st.container(horizontal=True, gap="xsmall"):
        [x] = choose_field("Across", "x", view.swept or ["phase"], slices.default_x(view))
        options = ["none", *(field for field in view.swept if field != x)]
        y = choose_field("Down", "y", options, slices.default_y(view, x))
        part = slices.cut(view, [x, *y], hold)
    chart(winners.winner_figure(part), "winners")
    text.small(f"{part.caption} · {view.clock_name}", winners.CAPTION)
    small_print(part.view)


def ranking(view: View) -> None:
    view = narrowed(view)
    result = mean_ranking(view)
    if figure := ranking_figure(view, result):
        chart(figure, "ranking")
        text.small(ranking_caption(view, result), sampling_note(view))
    else:
        nothing_to_draw(view)
    small_print(view, "speedup")


def roofs(view: View) -> None:
    view = narrowed(view)
    if figure := roofline.roofline_figure(view):
        chart(figure, "roofline")
        text.small(roofline.CAPTION, sampling_note(view))
    else:
        text.empty("A roofline needs timed results, and ceilings measured along with them.")


def table(view: View) -> None:
    view = narrowed(view)
    wide = wide_table(view)
    formats: dict[Any, Any] = {}
    for number, name in enumerate(wide.columns, 1):
        if ": " not in name:
            formats[number] = st.column_config.Column(pinned=True)
        elif not name.endswith("status"):
            digits = "%.2f×" if "speedup" in name else "%,.1f" if wide[name].min() >= 1 else "%.3g"
            formats[number] = st.column_config.NumberColumn(format=digits)
    # Two rows of headings: the backend and phase, then what is measured.
    headings = [name.rpartition(": ")[::2] for name in wide.columns]
    st.dataframe(
        wide.set_axis(pd.MultiIndex.from_tuples(headings), axis=1),
        hide_index=True,
        column_config=formats,
        placeholder="–",
        height=440 if len(wide) > 10 else "content",
    )
    with st.container(horizontal=True, vertical_alignment="center"):
        text.small(" · ".join([view.device, *fields.constants(view.cases)]))
        st.download_button(
            "This table as CSV",
            partial(lambda v: table_csv(wide_table(v, True)), view),
            "attncore-table.csv",
            "text/csv",
            on_click="ignore",
            icon=":material/download:",
        )


VIEWS = {
    "trend": ("Trend", trend),
    "winners": ("Winner map", winner_map),
    "ranking": ("Ranking", ranking),
    "roofline": ("Roofline", roofs),
    "table": ("Table", table),
}

saved = data.heaviest_first(data.saved_runs())
side, main = st.columns([2, 7], gap="medium")
body = main.container(gap="xsmall")
toolbar = body.container(horizontal=True, horizontal_alignment="distribute")
with toolbar:
    titles = {key: title for key, (title, _) in VIEWS.items()}
    shown = url.switch("View", "view", titles, label_visibility="collapsed")
with side:
    chosen_runs = data.pick_runs(saved, many=True)
    if shown == "winners" and len(chosen_runs) > 1:  # a margin compares only times taken together
        wanted = url.select("Map of", "of", data.run_names(chosen_runs))
        chosen_runs = tuple(run for run in chosen_runs if run.id == wanted)
    chosen_view = choose_view(chosen_runs)
    failed = findings.has_failures(chosen_view.rows)
    text.notice(findings.verdict(chosen_view.rows), "bad" if failed else "info")
    for warning in findings.warnings(chosen_view.rows):
        text.notice(warning, "warn")
    text.small("Click a point for its samples, its kernels and the command that reproduces it.")
with toolbar:
    export_menu(chosen_runs, chosen_view)
with body:
    VIEWS[shown][1](chosen_view)
show_clicked(chosen_runs)
