"""Everything about one result, in a drawer that opens when its point is clicked."""

import streamlit as st

from attncore.analysis.view_caveats import result_caveats
from attncore.caveat import Severity
from attncore.report import units
from attncore.report.charts.result import error_map_figure, samples_figure
from attncore.report.markup import about_backend
from attncore.report.text.caveats import sentence
from attncore.report.text.fields import case_name
from attncore.report.text.result import clocks_of_result, environment_facts, result_facts
from attncore.result import FAILURES
from attncore.store.schema import Row
from pages.widgets import data, text
from pages.widgets.charts import chart
from pages.widgets.reproduce import command_for


def show_clicked(runs: data.Runs) -> None:
    if (wanted := st.query_params.get("point")) and (row := whole_row(runs, wanted)):
        _drawer(row)


def whole_row(runs: data.Runs, measurement_id: str) -> Row | None:
    """One result's row, with the columns that charts do not load."""
    for run in runs:
        frame = data.frame_of(runs)
        here = (frame["measurement_id"] == measurement_id) & (frame["run_id"] == run.id)
        for number in frame.loc[here, "row_number"]:
            return dict(run.table().slice(number, 1).to_pylist()[0])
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
    st.query_params.pop("point", None)


@st.dialog("Result", width="medium", position="right", on_dismiss=_close)
def _drawer(row: Row) -> None:
    text.title(
        row["backend"], "\n".join(filter(None, (about_backend(row["backend"]), case_name(row))))
    )
    if row["status"] == "approximate":
        error = units.share(row["rel_error"])
        text.notice(f"Approximate: it declares {row['precision']} arithmetic, and is {error} off.")
    elif row["status"] != "ok":
        where_wrong(row, "drawer_error_map")
    text.notice(row["note"] or "")
    for caveat in result_caveats(row, clocks_of_result(row)):
        text.notice(sentence(caveat), "warn" if caveat.severity > Severity.DETAIL else "info")
    text.table(result_facts(row))
    if figures := [
        figure for clock in clocks_of_result(row) if (figure := samples_figure(row, clock))
    ]:
        text.say("Samples", "eyebrow")
        for n, (place, figure) in enumerate(zip(st.columns(len(figures)), figures, strict=True)):
            with place:
                chart(figure, f"samples_{n}", clickable=False)
    if row["kernels"]:
        text.say("Kernels launched", "eyebrow")
        times = row["kernels_us"] or [None] * len(row["kernels"])
        launched = zip(times, row["kernels"], strict=False)
        text.table((units.duration(time), str(name)[:200]) for time, name in launched)
    if command := command_for(row):
        text.say("Reproduce", "eyebrow")
        st.code(command, language="bash", wrap_lines=True)
    text.say("Environment", "eyebrow")
    text.table(environment_facts(row))
