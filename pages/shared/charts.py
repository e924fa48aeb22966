"""Showing a figure, and the small print that goes with it."""

from typing import Any

import plotly.graph_objects as go
import streamlit as st

from attncore.report import findings
from attncore.report.figures.style import MAX_POINTS, Figure
from attncore.report.frames import View
from pages.shared import text

_CONFIG = {"displayModeBar": False}


def chart(figure: Figure, key: str, clickable: bool = True) -> None:
    """A click on a result puts its id in the URL, where `detail.show_clicked` finds it."""
    options: dict[str, Any] = {}
    if clickable:
        # A new key after each click clears Plotly's selection, so a point can be clicked again.
        key = f"{key}_{st.session_state.get('clicks', 0)}"
        options = {"on_select": lambda: _clicked(key), "selection_mode": "points"}
    # The tests validate every figure; doing it here would take longer than building it.
    drawn = go.Figure(figure, _validate=False)
    st.plotly_chart(drawn, key=key, config=_CONFIG, height=figure["layout"]["height"], **options)


def small_print(view: View, metric: str = "time_us") -> None:
    text.notice(findings.host_bound(view))
    text.small(*findings.remarks(view))
    if absent := findings.absences(view, metric):
        text.say("Not on the chart", "eyebrow")
        text.small(*absent)


def sampling_note(view: View) -> str:
    many = (view.rows["status"] == "ok").sum() > MAX_POINTS
    return f"The dots are a random sample of about {MAX_POINTS:,} results." if many else ""


def _clicked(key: str) -> None:
    for point in st.session_state[key]["selection"]["points"]:
        found = point.get("customdata") or [""]
        if measurement_id := found["0"] if isinstance(found, dict) else found[0]:
            st.query_params["point"] = measurement_id
    st.session_state["clicks"] = st.session_state.get("clicks", 0) + 1
