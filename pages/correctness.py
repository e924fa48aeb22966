"""The Correctness page: every verdict, the size of each error, and where it lies."""

import streamlit as st

from attncore.report import findings, known_bugs
from attncore.report.fields import case_name
from attncore.report.figures import correctness, style
from attncore.report.frames import View, workloads_of
from attncore.result import FAILURES
from attncore.store.runs import Run
from attncore.store.schema import CASE_COLUMNS
from pages.shared import data, text, url
from pages.shared.charts import chart, sampling_note
from pages.shared.detail import show_clicked, where_wrong, whole_row

CASES_ON_A_PAGE = 30
MAX_FAILURES_LISTED = 500
NO_ERRORS = "No result here has a measured error."


def bugs(view: View) -> None:
    if found := known_bugs.outcomes(view.rows):
        text.say(known_bugs.summary(found), "finding")
        st.html(known_bugs.html_table(found))


def verdicts(view: View) -> None:
    bugs(view)
    head, lines = correctness.tally(view)
    case_ids = correctness.failures_first(view)
    pages = {
        str(start + 1): f"{start + 1:,} to {min(start + CASES_ON_A_PAGE, len(case_ids)):,}"
        for start in range(0, len(case_ids), CASES_ON_A_PAGE)
    }
    first = 0
    if len(pages) > 1:
        with st.container(horizontal=True, vertical_alignment="center"):
            text.small(f"Of {len(case_ids):,} cases, failures first. Click a cell for its details.")
            first = (
                int(url.select("Cases", "from", pages, label_visibility="collapsed", width=170)) - 1
            )
    chart(correctness.verdict_figure(view, case_ids[first : first + CASES_ON_A_PAGE]), "verdicts")
    if len(view.rows) < len(case_ids) * view.rows["series"].nunique():
        text.small("A blank cell means that the suite did not ask for that backend on that case.")
    text.table(lines, head, swatch=True)


def bounds(view: View) -> None:
    if figure := correctness.bounds_figure(view):
        chart(figure, "bounds")
        only_worst = "Only each backend's largest errors are drawn." if sampling_note(view) else ""
        text.small(correctness.BOUNDS_CAPTION, only_worst)
    else:
        text.empty(NO_ERRORS)


def against_speed(view: View) -> None:
    if figure := correctness.speed_figure(view):
        chart(figure, "speed")
        text.small(
            "A dot is one case; lower and further right is better.",
            correctness.SCALE_NOTE,
            sampling_note(view),
        )
    else:
        text.empty("No result here has both a measured error and a time.")


def where(view: View) -> None:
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


def rank(run: Run) -> tuple[bool, bool]:
    """The user's runs as they are; then the examples with failures, which have most to show."""
    example = run.origin == "example"
    return example, example and not data.has_failures(run)


VIEWS = {
    "verdicts": ("Verdicts", verdicts),
    "bounds": ("Error and bound", bounds),
    "speed": ("Error and speed", against_speed),
    "where": ("Where it is wrong", where),
}

saved = sorted(data.saved_runs(), key=rank)
with st.container(horizontal=True, vertical_alignment="bottom"):
    runs = data.pick_runs(saved, width=320)
    device = data.pick_device(runs)
    workloads = ["all", *workloads_of(data.rows_of(runs, device, None))]
    workload = url.select("Workload", "workload", workloads, width=130)
    st.space("stretch")
    titles = {key: title for key, (title, _) in VIEWS.items()}
    shown = url.switch("View", "view", titles, label_visibility="collapsed")
chosen = data.view_of(runs, device, None if workload == "all" else workload)
with st.container(gap="xsmall"):
    tone: text.Tone = "bad" if findings.has_failures(chosen.rows) else "info"
    text.notice(f"{device}: {findings.verdict(chosen.rows)}", tone)
    VIEWS[shown][1](chosen)
show_clicked(runs)
