"""Everything about one result, in a drawer that opens when its point is clicked."""

import streamlit as st

from attncore.analysis.view_caveats import result_caveats
from attncore.analysis.views import baselines_of
from attncore.backends.choice import folder_kernels
from attncore.caveat import Severity
from attncore.files import read_json
from attncore.report import units
from attncore.report.charts.result import error_map_figure, samples_figure
from attncore.report.charts.shape import stored_mask_figure
from attncore.report.markup import about_backend
from attncore.report.reproduce import reproduce_command
from attncore.report.text.caveats import sentence
from attncore.report.text.fields import case_name
from attncore.report.text.result import clocks_of_result, environment_facts, result_facts
from attncore.result import FAILURES
from attncore.store.run_file import Run
from attncore.store.runs import Store
from attncore.store.schema import Row
from pages.server import access
from pages.widgets import data, query, text
from pages.widgets.charts import chart


def show_clicked(runs: data.Runs) -> None:
    if (wanted := query.get("point")) and (found := find_result(runs, wanted)):
        _drawer(*found)


def find_result(runs: data.Runs, measurement_id: str) -> tuple[Run, Row] | None:
    """The first run that has it, and its row with the columns that charts do not load."""
    frame = data.frame_of(runs)
    for run in runs:
        here = (frame["measurement_id"] == measurement_id) & (frame["run_id"] == run.id)
        for number in frame.loc[here, "row_number"]:
            return run, run.table().slice(number, 1).to_pylist()[0]
    return None


def where_wrong(row: Row, key: str) -> None:
    tone: text.Tone = "bad" if row["status"] in FAILURES else "warn"
    text.notice(": ".join(filter(None, (row["status"], row["reason"]))), tone)
    if figure := error_map_figure(row["error_map"]):
        chart(figure, key, clickable=False)
        text.small(
            "A cell shows its worst row, so a few wrong rows can colour much of the map. A count "
            "in brackets is of the wrong rows among those checked, with each head counted."
        )
    if row["detail"]:
        st.code(row["detail"], language=None, height=220)


def _close() -> None:
    query.drop("point")


@st.dialog("Result", width="medium", position="right", on_dismiss=_close)
def _drawer(run: Run, row: Row) -> None:
    with st.container(gap=None):
        text.say(row["backend"], "title")
        text.small(about_backend(row["backend"]), case_name(row))
    if row["status"] == "approximate":
        error = units.share(row["rel_error"])
        text.notice(f"Approximate: it declares {row['precision']} arithmetic, and is {error} off.")
    elif row["status"] != "ok":
        where_wrong(row, "drawer_error_map")
    text.notice(row["note"] or "")
    for caveat in result_caveats(row, clocks_of_result(row)):
        text.notice(sentence(caveat), "warn" if caveat.severity > Severity.DETAIL else "info")
    text.table(result_facts(row))
    if figure := stored_mask_figure(row):
        text.say("The mask", "eyebrow")
        chart(figure, "drawer_mask", clickable=False)
        text.small("The first head of the request with most queries. Blue pairs are computed.")
    samples = (samples_figure(row, clock) for clock in clocks_of_result(row))
    if figures := list(filter(None, samples)):
        text.say("Samples", "eyebrow")
        for n, (place, figure) in enumerate(zip(st.columns(len(figures)), figures, strict=True)):
            with place:
                chart(figure, f"samples_{n}", clickable=False)
    if row["kernels"]:
        text.say("Kernels launched", "eyebrow")
        times = row["kernels_us"] or [None] * len(row["kernels"])
        launched = zip(times, row["kernels"], strict=False)
        text.table((units.duration(time), str(name)[:200]) for time, name in launched)
    if command := _command_for(run, row):
        text.say("Reproduce", "eyebrow")
        st.code(command, language="bash", wrap_lines=True)
    text.say("Environment", "eyebrow")
    text.table(environment_facts(row))


def _command_for(run: Run, row: Row) -> str | None:
    """It measures the result again on this machine, against the baseline on screen."""
    rows = data.rows_of((run,), row["device"], row["workload"])
    able = baselines_of(rows) if len(rows) else [""]
    asked = query.get("baseline")
    kernels = {}
    if not access.read_only():  # visitors are not shown this machine's paths
        kernels = {kernel.name: str(kernel.kernel) for kernel in folder_kernels()}
        kernels |= read_json(Store().kernels_path(run.id))
    return reproduce_command(row, asked if asked in able else able[0], kernels)
