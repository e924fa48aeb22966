"""Download buttons. A file is made only when its button is pressed."""

from collections.abc import Sequence

import streamlit as st

from attncore.report.frames import View
from attncore.store.runs import Run, file_stem
from pages.shared import text

_FORMATS = {
    "html": ("HTML report", "text/html"),
    "xlsx": ("Excel workbook", "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"),
    "csv": ("CSV", "text/csv"),
    "json": ("JSON", "application/json"),
    "parquet": ("Parquet", "application/vnd.apache.parquet"),
}


def export_menu(runs: Sequence[Run], view: View | None = None) -> None:
    """A page that lets the reader choose a baseline, a clock or backends passes its `view`."""
    stem = file_stem(runs[0].id) if len(runs) == 1 else f"attncore-{len(runs)}-runs"
    with st.popover("Export", icon=":material/download:", disabled=not runs):
        if view:
            text.small(
                "The report and the workbook follow the choices on this page.",
                "The other files hold every row of its runs.",
            )
        for suffix, (label, mime) in _FORMATS.items():

            def content(suffix: str = suffix) -> bytes:
                from attncore.exchange.export import export_runs  # a page opens sooner without it

                return export_runs(runs, suffix, view)

            name = f"{stem}.{suffix}"
            st.download_button(label, content, name, mime, on_click="ignore", width="stretch")
