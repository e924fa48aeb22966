"""Explore's search for one case among all of the runs."""

from collections.abc import Sequence

import streamlit as st

from attncore.analysis.dimensions import column
from attncore.analysis.views import baselines_of, narrowest_workload
from attncore.report.case_search import Found, search
from attncore.report.text.fields import CASE_KEY
from attncore.report.units import count
from attncore.store.run_file import Run
from pages.widgets import data, query, text

_LISTED = 200


@st.dialog("Find a case in any run", width="large")
def find_case(runs: Sequence[Run]) -> None:
    typed = st.text_input("Words of its name", placeholder="such as: B16 KV32k mla")
    text.small(CASE_KEY)
    if not typed.strip():
        return
    if not (found := search(runs, typed)):
        text.notice("No run has timed a case whose name has all of these words.", "warn")
        return
    by_name = {
        f"{n}. {each.name} · {each.device.removeprefix('NVIDIA ')}": each
        for n, each in enumerate(found[:_LISTED], 1)
    }
    some = f"the first {_LISTED} of " if len(found) > _LISTED else ""
    if name := st.selectbox(f"Choose from {some}{count(len(found), 'case')}", list(by_name), None):
        _show(by_name[name])
        st.rerun()


def _show(found: Found) -> None:
    """Its ranking, with each field that its run sweeps held at the case's value."""
    rows = data.rows_of((found.run,), found.device, found.workload)
    workload = narrowest_workload(rows[rows["case_id"] == found.case_id])
    view = data.view_of((found.run,), found.device, workload)
    case = view.cases.set_index("case_id").loc[found.case_id]
    held = {field: str(case[column(field)]) for field in view.swept}
    place = {"run": found.run.id, "device": found.device, "workload": workload}
    baseline = baselines_of(view.rows[view.rows["case_id"] == found.case_id])[0]  # one that ran it
    query.replace(held | place | {"view": "ranking", "baseline": baseline})
    query.note_edit(*query.parameters())
