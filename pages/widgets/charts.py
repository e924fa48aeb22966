"""Showing a figure, and the small print that goes with it."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import streamlit as st

from attncore.analysis.caveats import caveats_of
from attncore.analysis.view_caveats import view_caveats
from attncore.analysis.views import View, has_failures
from attncore.backends.table import BACKENDS
from attncore.paths import PACKAGE
from attncore.report.charts.catalogue import charts_on
from attncore.report.charts.chart import Chart, Controls
from attncore.report.charts.style import Figure
from attncore.report.text import Finding, caveats
from attncore.report.text.accuracy import verdict
from attncore.report.text.speed import fastest
from attncore.store.runs import file_stem
from pages.server.middleware import PLOTLY_SCRIPT
from pages.widgets import query, text, url

_HERE = Path(__file__).parent
_SCRIPTS = (_HERE.parent / "assets/load_plotly.js", PACKAGE / "report/plot.js", _HERE / "chart.js")
_SCRIPT = "\n".join(path.read_text("utf-8") for path in _SCRIPTS)
_HTML = '<div class="chart"><div></div></div>'
_ABOUT = {name: backend.about for name, backend in BACKENDS.items()}


def chart(figure: Figure, key: str, clickable: bool = True) -> None:
    """A click on a result puts its id in the URL, where `detail.show_clicked` finds it."""
    key = f"chart_{file_stem(key).replace('_', '-')}"

    def clicked() -> None:
        if measurement_id := st.session_state[key].get("point"):
            query.put("point", measurement_id)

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


def pick_chart(
    page: str, workload: str = "", more: Mapping[str, str] = {}, usual: str | None = None
) -> str:
    """The page's tabs: its charts, and then `more` of its own."""
    titles = {key: each.title for key, each in charts_on(page, workload).items()}
    return url.switch("View", "view", titles | dict(more), usual, label_visibility="collapsed")


def show_warnings(view: View, with_failures: bool = True) -> None:
    text.notice(verdict(view.rows) if with_failures and has_failures(view.rows) else "", "bad")
    text.notice(" ".join(caveats.warnings(caveats_of(view.rows))), "warn")


def warn_of_the_baseline(view: View) -> None:
    """For the rows of one chart, which may be fewer than the page's."""
    text.notice(" ".join(caveats.warnings(view_caveats(view))), "warn")


def conclude(finding: Finding, view: View) -> None:
    """Above a chart: what it shows, and whatever could change that."""
    finding = finding.with_details(*caveats.small_print(caveats_of(view.rows)))
    text.conclusion(finding.sentence, finding.details)


def show_chart(shown: Chart, view: View, resets: Sequence[str] = ()) -> dict[str, str]:
    """Its controls rerun only the chart. They keep the choices that this returns up to date, and
    put the keys in `resets` back to their defaults."""
    choices: dict[str, str] = {}
    open_result = query.get("point")

    @st.fragment
    def section() -> None:
        if query.get("point") != open_result:
            st.rerun()  # a result was clicked, and the page opens its drawer
        choices.update(query.choices())
        with st.container(gap="xsmall", key="chart_section"):
            with st.container(horizontal=True, gap="xsmall"):
                drawing = shown.draw(view, Controls(partial(_choose, resets=resets)))
            if drawing:
                if shown.page != "correctness":
                    warn_of_the_baseline(drawing.view)
                conclude(drawing.finding, drawing.view)
                chart(drawing.figure, shown.key)
                text.small(*drawing.caption)
                if drawing.table:
                    text.table(*drawing.table)
            else:
                untimed = shown.page != "correctness" and view.rows["call_us"].isna().all()
                text.empty(fastest(view).sentence if untimed else shown.if_empty)
            small_print = caveats.small_print(view_caveats(drawing.view if drawing else view))
            text.folded(
                "Method and small print", *(drawing.method if drawing else ()), *small_print
            )

    section()
    return choices


def _choose(
    label: str, key: str, options: Mapping[str, str], default: str, resets: Sequence[str] = ()
) -> str:
    width = max(92, 6 * len(label) + 14, 7 * max(map(len, options.values())) + 60)
    most = 250 if key == "canvas" else 160  # a canvas comes with its model's name
    return url.select(label, key, options, default, width=min(width, most), resets=resets)


CONTROLS = Controls(_choose)
