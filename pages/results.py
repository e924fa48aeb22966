"""The Results page: saved runs, to label, download, upload and delete."""

import pandas as pd
import streamlit as st

from attncore.errors import InputError
from attncore.exchange.importing import import_results
from attncore.jobs.background import list_jobs
from attncore.report import findings, units
from attncore.store.runs import Run, Store
from pages.shared import access, data, text
from pages.shared.downloads import export_menu

UPLOAD_TYPES = ["parquet", "csv", "tsv", "json", "xlsx"]


def listing(runs: list[Run]) -> None:
    rows = [
        {
            "suite": run.suite,
            "label": run.label,
            "origin": run.origin if run.finished else f"{run.origin} (unfinished)",
            "started (UTC)": f"{run.started_at:%Y-%m-%d %H:%M}",
            "device": ", ".join(run.devices),
            "torch": ", ".join(run.torch),
            "driver": ", ".join(run.drivers),
            "results": ", ".join(f"{count:,} {status}" for status, count in run.statuses),
        }
        for run in runs
    ]

    def choose() -> None:
        for number, _ in st.session_state["listing"]["selection"]["cells"]:
            st.query_params["run"] = runs[number].id

    st.dataframe(
        pd.DataFrame(rows),
        hide_index=True,
        key="listing",
        on_select=choose,
        selection_mode="single-cell",
        row_height=30,
        height=min(30 * len(rows) + 36, 276),
    )


def manage(runs: list[Run]) -> None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        [run] = data.pick_runs(runs)
        export_menu((run,))
        if st.button("Open", type="primary"):
            st.switch_page("overview.py", query_params={"run": run.id})
    if run.origin != "example" and not access.read_only():
        with st.container(horizontal=True, vertical_alignment="bottom"):
            label = st.text_input("Label", run.label, max_chars=80, key=f"label_{run.id}")
            if st.button("Save label"):
                access.writable_store().set_label(run, label)
                st.rerun()
            if st.button("Delete", icon=":material/delete:"):
                confirm_delete(run)
    versions = data.frame_of((run,))[["backend", "backend_version"]].dropna().drop_duplicates()
    text.small(
        f"{run.id} · {findings.provenance(run)}",
        ", ".join(f"{backend} {version}" for backend, version in versions.to_numpy()),
    )


@st.dialog("Delete this run?")
def confirm_delete(run: Run) -> None:
    if any(job.active and job.run_id == run.id for job in list_jobs(Store())):
        text.notice("It is still being measured. Cancel it on the Run page first.", "warn")
        return
    text.say(f"{run.id} and its {units.count(run.rows, 'result')} cannot be brought back.")
    with st.container(horizontal=True):
        if st.button("Delete for good", type="primary"):
            access.writable_store().delete(run)
            st.query_params.pop("run", None)
            st.rerun()
        if st.button("Keep it"):
            st.rerun()


def upload() -> None:
    with st.form("upload", clear_on_submit=True, border=False):
        file = st.file_uploader("Add a teammate's export, or a timing script's table", UPLOAD_TYPES)
        with st.container(horizontal=True, vertical_alignment="bottom"):
            hint = "for a script's table"
            backend = st.text_input("Backend", placeholder=hint)
            device = st.text_input("Device", placeholder=hint)
            pressed = st.form_submit_button("Import")
    if pressed and file:
        try:
            store = access.writable_store()
            added = import_results(store, file.getvalue(), file.name, backend, device)
        except InputError as error:
            text.notice(str(error), "bad")
        else:
            st.query_params["run"] = added[0].id
            text.notice(f"Imported {', '.join(run.id for run in added)}.", "good")


top = st.container()
left, right = st.columns(2, border=True)
with right:  # first, so that the list holds what has just been uploaded
    if access.read_only():
        text.notice(access.REFUSAL)
    else:
        upload()
found = Store().list()
with top:
    text.title("Saved runs", "" if access.read_only() else f"In {Store().root}")
    for sentence in found.skipped:
        text.notice(f"Skipped: {sentence}", "warn")
    if found.runs:
        listing(found.runs)
with left:
    manage(found.runs or data.saved_runs())
