"""Download buttons. A file is made only when its button is pressed."""

from functools import partial

import streamlit as st

from attncore.exchange.export import export_runs
from attncore.store.runs import file_stem
from pages.shared.data import Runs

_FORMATS = {
    "html": ("HTML report", "text/html"),
    "xlsx": ("Excel workbook", "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"),
    "csv": ("CSV", "text/csv"),
    "json": ("JSON", "application/json"),
    "parquet": ("Parquet", "application/vnd.apache.parquet"),
}


def export_menu(runs: Runs) -> None:
    stem = file_stem(runs[0].id) if len(runs) == 1 else f"attncore-{len(runs)}-runs"
    with st.popover("Export", icon=":material/download:"):
        for suffix, (label, mime) in _FORMATS.items():
            st.download_button(
                label,
                partial(export_runs, runs, suffix),
                f"{stem}.{suffix}",
                mime,
                on_click="ignore",
                width="stretch",
            )
