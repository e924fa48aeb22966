"""Everything about one result, in a drawer that opens when its point is clicked."""

from typing import Any

import streamlit as st

from attncore.report import units
from attncore.report.charts.result import TENSOR_NAMES, error_map_figure, samples_figure
from attncore.report.fields import case_name
from attncore.report.findings import imprecise
from attncore.report.frames import HOST_BOUND_RATIO
from attncore.report.markup import about_backend
from attncore.result import FAILURES
from attncore.store.schema import Row
from pages.widgets import data, text
from pages.widgets.charts import chart
from pages.widgets.reproduce import command_for

_ENVIRONMENT = (
    "device",
    "capability",
    "driver",
    "cuda",
    "torch",
    "cudnn",
    "triton",
    "python",
    "backend_version",
    "cpu_threads",
    "timing_method",
    "sm_clock_mhz",
    "memory_clock_mhz",
    "throttle_reasons",
    "other_processes",
    "run_id",
    "label",
    "measured_at",
)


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
    if row["device_us"] and (row["call_us"] or 0) > HOST_BOUND_RATIO * row["device_us"]:
        text.notice("Host-bound: in a Python loop, launching it takes longer than running it.")
    clocks = ["device"] if row["timing_method"] == "wall" else ["device", "call"]
    for clock in clocks:
        if row[f"{clock}_low_us"] is not None and imprecise(row, clock):
            name = "wall" if row["timing_method"] == "wall" else clock
            text.notice(f"Sampling ended before the {name} time was known within 1%.", "warn")
    if row["other_processes"] and row["device_us"]:
        text.notice("Another process was using the card, so the time may be too long.", "warn")
    text.table(_facts(row))
    if figures := [figure for clock in clocks if (figure := samples_figure(row, clock))]:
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
    text.table((name, _shown(row[name])) for name in _ENVIRONMENT if row[name] not in (None, ""))


def _facts(row: Row) -> list[tuple[str, str]]:
    facts = []
    on_cpu = row["timing_method"] == "wall"
    for clock in ["device"] if on_cpu else ["device", "call"]:
        median, low, high = (row[f"{clock}{part}_us"] for part in ("", "_low", "_high"))
        if median is not None:
            interval = f" (from {units.duration(low)} to {units.duration(high)})" if low else ""
            facts.append((f"{'wall' if on_cpu else clock} time", units.duration(median) + interval))
    if row["setup_ms"] is not None:
        facts.append(("setup and first call", units.duration(1e3 * row["setup_ms"])))
    if row["peak_bytes"] is not None:
        facts.append(("memory above inputs", units.memory(row["peak_bytes"])))
    for tensor, name in TENSOR_NAMES.items():
        error, bound = row[f"{tensor}_rel_error"], row[f"{tensor}_rel_bound"]
        if error is not None:
            facts.append((f"{name} error", f"{units.error(error)}, allowed {units.error(bound)}"))
    if row["full_attention_error"] is not None:
        facts.append(("distance from full attention", units.share(row["full_attention_error"])))
    if row["coverage"] is not None:
        compared = "rows compared" if row["phase"] == "fwd" else "rows of gradients compared"
        facts.append((compared, units.number(100 * row["coverage"], "%")))
    if row["checks"]:
        facts.append(("checks", row["checks"]))
    return facts


def _shown(value: Any) -> str:
    return f"{value:%Y-%m-%d %H:%M} UTC" if hasattr(value, "strftime") else str(value)
