"""Showing a figure, and the small print that goes with it."""

import json
from pathlib import Path

import streamlit as st

from attncore.backends.table import BACKENDS
from attncore.report import findings
from attncore.report.charts.style import MAX_POINTS, Figure
from attncore.report.frames import View
from attncore.result import PASSED
from attncore.store.runs import file_stem
from pages.server.plotly_script import PLOTLY_SCRIPT
from pages.widgets import text

_SCRIPT = Path(__file__).with_name("chart.js").read_text("utf-8")
_HTML = '<div class="chart"><div></div></div>'
_ABOUT = {name: backend.about for name, backend in BACKENDS.items()}


def chart(figure: Figure, key: str, clickable: bool = True) -> None:
    """A click on a result puts its id in the URL, where `detail.show_clicked` finds it."""
    key = f"chart_{file_stem(key).replace('_', '-')}"

    def clicked() -> None:
        if measurement_id := st.session_state[key].get("point"):
            st.query_params["point"] = measurement_id

    draw = st.components.v2.component(
        "attncore_chart", html=_HTML, js=_SCRIPT, isolate_styles=False
    )
    given = {
        "figure": json.dumps(figure),
        "clickable": clickable,
        "plotly": PLOTLY_SCRIPT,
        "about": _ABOUT,
    }
    draw(key=key, data=given, on_point_change=clicked)


def small_print(view: View, *method: str, metric: str = "time_us") -> None:
    """What does not change the conclusion, folded away under its chart."""
    text.folded(
        "Method, and what is not on the chart",
        *method,
        findings.host_bound(view),
        *findings.remarks(view),
        *findings.absences(view, metric),
    )


def sampling_note(view: View) -> str:
    many = view.rows["status"].isin(PASSED).sum() > MAX_POINTS
    return f"The dots are a random sample of about {MAX_POINTS:,} results." if many else ""
