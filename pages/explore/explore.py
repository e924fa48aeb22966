"""The Explore page: one workload of some runs, as charts and as a table."""

from functools import partial
from typing import Any

import streamlit as st

from attncore.analysis.slices import narrow
from attncore.analysis.views import View, has_failures, versions
from attncore.exchange.export import table_csv
from attncore.report.charts.catalogue import charts_on
from attncore.report.text.accuracy import verdict
from attncore.report.text.fields import scope
from attncore.report.text.speed import fastest
from attncore.report.wide import by_measure, wide_table
from pages.explore.subject import pick_subject
from pages.widgets import data, text, url
from pages.widgets.charts import (
    CONTROLS,
    conclude,
    pick_chart,
    show_chart,
    show_warnings,
)
from pages.widgets.detail import show_clicked
from pages.widgets.downloads import export_menu
from pages.widgets.filters import (
    pick_approximate,
    pick_baseline,
    pick_cases,
    pick_clock,
)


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
        view = view.filtered(view.rows["backend"].isin(chosen))
    return pick_cases(view)


def table(view: View) -> View:
    """Returns the rows that it shows."""
    with st.container(horizontal=True, gap="xsmall"):
        view = narrow(view, CONTROLS.hold)
    conclude(fastest(view), view)
    wide = by_measure(view)
    formats: dict[Any, Any] = {}
    for number, measure in enumerate(wide.columns.get_level_values(0), 1):
        values = wide.iloc[:, number - 1]
        if not measure:
            formats[number] = st.column_config.Column(pinned=True)
        elif values.dtype == float:
            digits = "%,.1f" if values.min() >= 10 else "%,.2f" if values.min() >= 0.1 else "%.3g"
            formats[number] = st.column_config.NumberColumn(format=digits)
    st.dataframe(
        wide,
        hide_index=True,
        column_config=formats,
        placeholder="–",
        height=400 if len(wide) > 10 else "content",
    )
    with st.container(horizontal=True, vertical_alignment="center"):
        text.small(scope(view))
        st.download_button(
            "This table as CSV",
            partial(lambda v: table_csv(wide_table(v, True)), view),
            "attncore-table.csv",
            "text/csv",
            on_click="ignore",
            icon=":material/download:",
        )
    return view


saved = data.saved_runs()
header = text.page_header("Explore", "Pick a workload and a card, and see which kernel wins where.")
left, right = st.columns([2, 8], gap="medium")
side = left.container(gap="xsmall")
with side:
    (workload, device), chosen_runs = pick_subject(saved)
with header:
    shown = pick_chart("explore", workload, {"table": "Table"})
with side:
    if shown == "winners" and len(chosen_runs) > 1:  # a margin compares only times taken together
        wanted = url.select("Map of", "of", data.run_names(chosen_runs))
        chosen_runs = tuple(run for run in chosen_runs if run.id == wanted)
    view = choose_view(chosen_runs, workload, device)
    text.small("" if has_failures(view.rows) else verdict(view.rows), "Click a result for details.")
with right, st.container(gap="xsmall"):
    show_warnings(view)
    text.notice("Only the chosen backends are compared." if st.session_state["url_backend"] else "")
    if shown == "table":
        view, choices = table(view), st.query_params.to_dict()
    else:
        choices = show_chart(charts_on("explore", workload)[shown], view)
with header:
    export_menu(chosen_runs, view, choices)
show_clicked(chosen_runs)
