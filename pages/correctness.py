"""The Correctness page: every verdict, the size of each error, and where it lies."""

from collections.abc import Sequence

import streamlit as st

from attncore.analysis import defaults
from attncore.analysis.dimensions import records
from attncore.analysis.known_bugs import bug_results
from attncore.analysis.views import View, workloads_of
from attncore.report.charts.catalogue import charts_on
from attncore.report.text import known_bugs
from attncore.report.text.accuracy import verdict
from attncore.report.text.fields import case_names, workload_title
from attncore.report.text.runs import run_name
from attncore.result import FAILURES, Status
from attncore.store.run_file import Run
from pages.widgets import data, text, url
from pages.widgets.charts import pick_chart, show_chart, show_warnings
from pages.widgets.detail import find_result, show_clicked, where_wrong

MAX_FAILURES_LISTED = 500


def where(view: View) -> None:
    failed = view.rows[view.rows["status"].isin(FAILURES)]
    if failed.empty:
        text.empty(
            f"{run_name(runs[0])}: {verdict(view.rows)}\n"
            "For a wrong result, this maps the error by head and row."
        )
        return
    failed = text.cut_list(failed, MAX_FAILURES_LISTED, "failures")
    rows, cases = records(failed, "measurement_id", "series", "case_id"), case_names(failed)
    names = {
        row["measurement_id"]: f"{n}. {row['series']}: {cases[row['case_id']]}"
        for n, row in enumerate(rows, 1)
    }
    if found := find_result(runs, url.select("Result", "result", names)):
        where_wrong(found[1], "error_map")


def suits(run: Run, view: str) -> bool:
    """Whether a run has something to show in a view."""
    if view == "invariance":
        return defaults.has_values(run, "batch_invariant_result")
    if view not in ("speed", "approximate"):
        return True
    timed = defaults.is_timed(run)
    return timed and (view == "speed" or defaults.has_status(run, Status.APPROXIMATE))


def in_order(runs: Sequence[Run], view: str) -> list[Run]:
    """The user's runs are never passed over."""
    runs = defaults.failures_first(runs)
    if view == "approximate":  # dense cases show an approximate kernel, and not an FP8 cache
        runs.sort(key=lambda run: run.origin == "example" and "dense" not in run.workloads)
    if view == "invariance":
        runs.sort(key=lambda run: run.origin == "example" and run.suite != "invariance")
    return sorted(runs, key=lambda run: run.origin == "example" and not suits(run, view))


def offer_a_run_that_suits(view: str) -> None:
    """A tab never changes the run by itself."""
    if other := next((run for run in in_order(saved, view) if suits(run, view)), None):
        with st.container(horizontal=True, vertical_alignment="center"):
            text.small(f"The run {data.run_names(saved)[other.id]} has results for this view.")
            st.button("Show that run", on_click=data.choose, args=(other.id,))


saved = data.worth_showing(data.saved_runs())
with st.container(gap="xsmall"):
    with text.page_title(
        "Is each kernel right?", "Each result is checked against a float64 reference."
    ):
        shown = pick_chart("correctness", more={"where": "Where it is wrong"})
    with st.container(horizontal=True, vertical_alignment="bottom", gap="xsmall"):
        runs = data.pick_runs(in_order(saved, shown), width=320)
        device = data.pick_device(runs)
        held = workloads_of(data.rows_of(runs, device, None))
        workloads = {"all": "All"} | {name: workload_title(name) for name in held}
        workload = url.select("Workload", "workload", workloads, width=170)
    view = data.view_of(runs, device, None if workload == "all" else workload)
    show_warnings(view, with_failures=shown != "verdicts")
    if shown == "verdicts" and (bugs := bug_results(view.rows)):
        text.conclusion(known_bugs.summary(bugs))
        st.html(known_bugs.html_table(bugs))
    if shown == "where":
        where(view)
    else:
        show_chart(charts_on("correctness")[shown], view)
    if not suits(runs[0], shown):
        offer_a_run_that_suits(shown)
show_clicked(runs)
