"""The Correctness page: every verdict, the size of each error, and where it lies."""

from collections.abc import Sequence

import streamlit as st

from attncore.report import defaults, findings, known_bugs
from attncore.report.charts import correctness, style, tradeoffs
from attncore.report.conclusions import Finding
from attncore.report.fields import case_name
from attncore.report.frames import View, workloads_of
from attncore.result import FAILURES, Status
from attncore.store.runs import Run
from attncore.store.schema import CASE_COLUMNS
from pages.widgets import data, text, url
from pages.widgets.charts import chart, sampling_note
from pages.widgets.detail import show_clicked, where_wrong, whole_row

CASES_ON_A_PAGE = 30
MAX_FAILURES_LISTED = 500


def verdict(view: View, details: str = "") -> None:
    text.conclusion(findings.verdict(view.rows), f"On {view.device}. {details}")


def on_bounds(view: View) -> str:
    return f"{correctness.closest_call(view)} {correctness.wrong_within_bounds(view)}"


def conclude(found: Finding, view: View) -> None:
    """For a finding that is not the verdict, which must still show if anything failed."""
    text.conclusion(found.sentence, f"On {view.device}. {found.details}")
    if findings.has_failures(view.rows):
        text.notice(findings.verdict(view.rows), "bad")


def verdicts(view: View) -> None:
    if found := known_bugs.outcomes(view.rows):
        text.conclusion(known_bugs.summary(found))
        st.html(known_bugs.html_table(found))
    head, lines = correctness.tally(view)
    case_ids = correctness.failures_first(view)
    pages = {
        str(start + 1): f"Cases {start + 1:,} to {min(start + CASES_ON_A_PAGE, len(case_ids)):,}"
        for start in range(0, len(case_ids), CASES_ON_A_PAGE)
    }
    first = 0
    verdict(view, "Failures come first; click a cell for its details.")
    if len(pages) > 1:
        with controls:
            first = int(url.select(f"Of {len(case_ids):,} cases", "from", pages, width=170)) - 1
    blank = len(view.rows) < len(case_ids) * view.rows["series"].nunique()
    text.small(correctness.VERDICT_KEY + (" A blank cell was not asked for." if blank else ""))
    chart(correctness.verdict_figure(view, case_ids[first : first + CASES_ON_A_PAGE]), "verdicts")
    text.table(lines, head, swatch=True)


def bounds(view: View) -> None:
    verdict(view, on_bounds(view))
    if figure := correctness.bounds_figure(view):
        chart(figure, "bounds")
        only_worst = "Only each backend's largest errors are drawn." if sampling_note(view) else ""
        text.small(correctness.BOUNDS_CAPTION, only_worst)
    else:
        text.empty("No result here has a measured error.")


def against_speed(view: View) -> None:
    if figure := correctness.speed_figure(view, 380):
        conclude(correctness.speed_finding(view).with_details(on_bounds(view)), view)
        chart(figure, "speed")
        text.small("A dot is one result; lower and further right is better.", sampling_note(view))
        text.folded("Method", correctness.BOUNDS_CAPTION)
    else:
        verdict(view)
        text.empty("No result here has both a measured error and a time.")


def approximate(view: View) -> None:
    rows = tradeoffs.against_exact(view)
    if rows.empty:
        text.empty(
            "No case here was timed on both an approximate kernel and an exact one.\n"
            "Measure some with: attncore run approximate"
        )
        return
    conclude(tradeoffs.approximate_finding(rows), view)
    chart(tradeoffs.approximate_figure(rows, 380), "approximate")
    text.small("A dot is one result; lower and further right is better.", sampling_note(view))
    text.folded("Method", tradeoffs.APPROXIMATE_CAPTION)


def where(view: View) -> None:
    verdict(view)
    failed = view.rows[view.rows["status"].isin(FAILURES)]
    if failed.empty:
        text.empty(
            "Nothing here is wrong. For a wrong result, this maps the error by head and row."
        )
        return
    failed = text.cut_list(failed, MAX_FAILURES_LISTED, "failures")
    rows = style.records(failed, "measurement_id", "series", "case_id", *CASE_COLUMNS)
    names = {
        row["measurement_id"]: f"{n}. {row['series']}: {case_name(row)}"
        for n, row in enumerate(rows, 1)
    }
    if row := whole_row(runs, url.select("Result", "result", names)):
        where_wrong(row, "error_map")


def suits(run: Run, view: str) -> bool:
    """Whether an example has something to show in a view. The user's runs are never passed over."""
    if run.origin != "example" or view not in ("speed", "approximate"):
        return True
    timed = defaults.is_timed(run)
    return timed and (view == "speed" or defaults.has_status(run, Status.APPROXIMATE))


def leave_an_example_that_does_not_suit() -> None:
    unsuited = {run.id for run in saved if not suits(run, st.query_params["view"])}
    if unsuited.difference(data.chosen_runs()).intersection(data.named_runs()):
        del st.query_params["run"]


def in_order(runs: Sequence[Run], view: str) -> list[Run]:
    runs = defaults.failures_first(runs)
    if view == "approximate":  # dense cases show an approximate kernel, and not an FP8 cache
        runs.sort(key=lambda run: run.origin == "example" and "dense" not in run.workloads)
    return sorted(runs, key=lambda run: not suits(run, view))


VIEWS = {
    "verdicts": ("Verdicts", verdicts),
    "bounds": ("Error and bound", bounds),
    "speed": ("Error and speed", against_speed),
    "approximate": ("Approximate kernels", approximate),
    "where": ("Where it is wrong", where),
}

saved = data.saved_runs()
with st.container(gap="xsmall"):
    with text.page_header(
        "Is each kernel right?", "Each result is checked against a float64 reference."
    ):
        titles = {key: title for key, (title, _) in VIEWS.items()}
        shown = url.switch(
            "View",
            "view",
            titles,
            label_visibility="collapsed",
            on_change=leave_an_example_that_does_not_suit,
        )
    controls = st.container(horizontal=True, vertical_alignment="bottom", gap="xsmall")
    with controls:
        runs = data.pick_runs(in_order(saved, shown), width=320)
        device = data.pick_device(runs)
        held = workloads_of(data.rows_of(runs, device, None))
        workloads = {"all": "All"} | {name: findings.workload_title(name) for name in held}
        workload = url.select("Workload", "workload", workloads, width=170)
    VIEWS[shown][1](data.view_of(runs, device, None if workload == "all" else workload))
show_clicked(runs)
