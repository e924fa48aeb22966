"""The Explore page: one workload of some runs, as charts and as a table."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd
import streamlit as st

from attncore.cases.workloads import WORKLOADS
from attncore.exchange.export import table_csv
from attncore.report import fields, findings, skew, slices
from attncore.report.charts import roofline, winners
from attncore.report.charts.ranking import ranking_figure, skew_figure
from attncore.report.charts.trend import trend_figure
from attncore.report.conclusions import Finding, fastest, least_memory, most_wins
from attncore.report.frames import View, versions
from attncore.report.metrics import METRICS, default_metric
from attncore.report.ranking import mean_ranking, ranking_caption
from attncore.report.wide import by_measure, wide_table
from attncore.result import PASSED
from attncore.selection import TIE_RULE
from pages.explore.subject import pick_subject
from pages.widgets import data, text, url
from pages.widgets.charts import chart, sampling_note, small_print
from pages.widgets.detail import show_clicked
from pages.widgets.downloads import export_menu
from pages.widgets.filters import (
    hold,
    narrowed,
    pick_approximate,
    pick_baseline,
    pick_batches,
    pick_clock,
)


def nothing_to_draw(view: View) -> None:
    if view.rows["status"].isin(PASSED).any() and view.rows["call_us"].isna().all():
        text.empty("These results were checked but not timed. The Correctness page shows them.")
    else:
        text.empty("There is nothing to draw for this choice.")


def choose_view(runs: data.Runs, workload: str, device: str) -> View:
    rows = data.rows_of(runs, device, workload)
    baseline, beneath_baseline = pick_baseline(rows), st.empty()
    choices = pick_clock(rows, "stretch"), pick_approximate(rows)
    view = data.view_of(runs, device, workload, baseline, *choices)
    if len(series := versions(view.rows, baseline)) > 1:
        with beneath_baseline:
            baseline = url.select("Baseline's version", "baseline_version", series)
        view = data.view_of(runs, device, workload, baseline, *choices)
    names = sorted(view.rows["backend"].unique())
    if chosen := url.several("Backends", "backend", names, placeholder="All", wrap=True):
        return view.filtered(view.rows["backend"].isin(chosen))
    return view


def conclude(found: Finding, drawn: pd.DataFrame) -> None:
    """Above a chart: what it shows, and whatever could change that."""
    only_some = "Only the chosen backends are compared." if st.session_state["url_backend"] else ""
    found = found.with_details(
        only_some, *findings.approximations(drawn), *findings.namesakes(drawn)
    )
    text.conclusion(found.sentence, found.details)


def choose_field(label: str, key: str, options: list[str], default: str | None) -> list[str]:
    """One field, or none if "none" is among the options and is chosen."""
    names = {field: "none" if field == "none" else fields.name(field) for field in options}
    chosen = url.select(label, key, names, default or "none", width=158)
    return [] if chosen == "none" else [chosen]


def sliced(draw: Callable[[View], None], view: View) -> View:
    """For a chart whose controls leave Export as it is, and so need not rerun the whole page."""
    view = pick_batches(view, side)
    open_result = st.query_params.get("point")

    @st.fragment
    def section() -> None:
        if st.query_params.get("point") != open_result:
            st.rerun()  # a result was clicked, and the page opens its drawer
        with st.container(gap="xsmall"):
            draw(view)

    section()
    return view


def trend(view: View) -> None:
    with st.container(horizontal=True, gap="xsmall"):
        metric = url.select("Show", "metric", METRICS, default_metric(view), width=126)
        [x] = choose_field("Against", "x", view.swept or ["phase"], slices.default_x(view))
        few = [f for f in view.swept if len(fields.values_of(view.cases, f)) <= slices.MAX_PANELS]
        options = ["none", *(field for field in few if field != x)]
        facet = choose_field("Panels", "facet", options, slices.default_facet(view, x))
        part = slices.cut(view, [x, *facet], hold)
    if figure := trend_figure(part, metric):
        above = st.container(gap="xsmall")  # the finding is worked out while the browser draws
        chart(figure, "trend")
        found = least_memory(part.view) if metric == "peak_bytes" else fastest(part.view, view)
        with above:
            conclude(found, part.view.rows)
        text.small(f"{part.caption} · {view.clock_name}")
    else:
        nothing_to_draw(view)
    whiskers = "Whiskers are 95% intervals, drawn where they are wider than 1%."
    small_print(part.view, whiskers, TIE_RULE, metric=metric)


def winner_map(view: View) -> None:
    with st.container(horizontal=True, gap="xsmall"):
        [x] = choose_field("Across", "x", view.swept or ["phase"], slices.default_x(view))
        options = ["none", *(field for field in view.swept if field != x)]
        y = choose_field("Down", "y", options, slices.default_y(view, x))
        part = slices.cut(view, [x, *y], hold)
    conclude(most_wins(part.view, view), part.view.rows)
    chart(winners.winner_figure(part), "winners")
    text.small(winners.CAPTION, f"{part.caption} · {view.clock_name}")
    small_print(part.view, TIE_RULE)


def ranking(view: View) -> View:
    view = narrowed(pick_batches(view, side))
    result = mean_ranking(view)
    if figure := ranking_figure(view, result):
        conclude(fastest(view), view.only(result.rows["case_id"]).rows)
        chart(figure, "ranking")
        text.small("A bar is an average, and a dot is one case.", sampling_note(view))
    else:
        nothing_to_draw(view)
    small_print(view, ranking_caption(view, result) if figure else "", TIE_RULE, metric="speedup")
    return view


def cost_of_skew(view: View) -> View:
    costs = skew.skew_costs(view)
    if costs.means:
        conclude(skew.skew_finding(costs), costs.rows)
        chart(skew_figure(costs), "skew")
        text.small(" · ".join([view.device, *fields.constants(costs.rows), view.clock_name]))
        small_print(view, skew.CAPTION)
    else:
        text.empty(
            "This needs a batch of uneven lengths, and a like one of equal lengths in the same "
            "run.\nMeasure some with: attncore run serving"
        )
    return view


def roofs(view: View) -> View:
    view = narrowed(pick_batches(view, side))
    if figure := roofline.roofline_figure(view, 365):
        conclude(roofline.roofline_finding(view), view.rows)
        chart(figure, "roofline")
        text.small(sampling_note(view))
        small_print(view, roofline.CAPTION)
    else:
        text.empty("A roofline needs timed results, and ceilings measured along with them.")
    return view


def table(view: View) -> View:
    view = narrowed(pick_batches(view, side))
    conclude(fastest(view), view.rows)
    wide = by_measure(wide_table(view))
    formats: dict[Any, Any] = {}
    for number, name in enumerate(wide.columns, 1):
        if ": " not in name:
            formats[number] = st.column_config.Column(pinned=True)
        elif not name.endswith("status"):
            digits = "%.2f×" if "speedup" in name else "%,.1f" if wide[name].min() >= 1 else "%.3g"
            formats[number] = st.column_config.NumberColumn(format=digits)
    # Two rows of headings: what is measured, then the backend and phase.
    parts = (name.rpartition(": ") for name in wide.columns)
    headings = [(measure, whose) if whose else ("", measure) for whose, _, measure in parts]
    st.dataframe(
        wide.set_axis(pd.MultiIndex.from_tuples(headings), axis=1),
        hide_index=True,
        column_config=formats,
        placeholder="–",
        height=400 if len(wide) > 10 else "content",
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
    return view


# Each draws its view, and returns the rows that Export should take.
VIEWS: dict[str, tuple[str, Callable[[View], View]]] = {
    "trend": ("Trend", partial(sliced, trend)),
    "winners": ("Winner map", partial(sliced, winner_map)),
    "ranking": ("Ranking", ranking),
    "skew": ("Cost of skew", cost_of_skew),
    "roofline": ("Roofline", roofs),
    "table": ("Table", table),
}

saved = data.saved_runs()
header = text.page_header("Explore", "Pick a workload and a card, and see which kernel wins where.")
left, right = st.columns([2, 8], gap="medium")
side = left.container(gap="xsmall")
with side:
    (workload, device), chosen_runs = pick_subject(saved)
with header:
    is_decode = workload in WORKLOADS and WORKLOADS[workload].one_query
    titles = {key: title for key, (title, _) in VIEWS.items() if is_decode or key != "skew"}
    shown = url.switch("View", "view", titles, label_visibility="collapsed")
with side:
    if shown == "winners" and len(chosen_runs) > 1:  # a margin compares only times taken together
        wanted = url.select("Map of", "of", data.run_names(chosen_runs))
        chosen_runs = tuple(run for run in chosen_runs if run.id == wanted)
    chosen_view = choose_view(chosen_runs, workload, device)
with right, st.container(gap="xsmall"):
    failed = findings.has_failures(chosen_view.rows)
    text.notice(findings.verdict(chosen_view.rows) if failed else "", "bad")
    text.notice(" ".join(findings.doubts(chosen_view.rows)), "warn")
    exported = VIEWS[shown][1](chosen_view)
with side:
    text.small("" if failed else findings.verdict(chosen_view.rows), "Click a result for details.")
with header:
    export_menu(chosen_runs, exported)
show_clicked(chosen_runs)
