"""Download buttons. A file is made only when its button is pressed."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import streamlit as st

from attncore.analysis.views import View
from attncore.errors import InputError
from attncore.exchange.export import TABLE_FORMATS, export_runs, export_verifications
from attncore.store.runs import Run, file_stem
from attncore.store.trials import Verification
from pages.widgets import text

_AT_ONCE_UP_TO = 5000  # rows
_FORMATS = {
    "html": ("HTML report", "text/html"),
    "xlsx": ("Excel workbook", "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"),
    "csv": ("CSV", "text/csv"),
    "json": ("JSON", "application/json"),
    "parquet": ("Parquet", "application/vnd.apache.parquet"),
}


def export_menu(
    runs: Sequence[Run], view: View | None = None, choices: Mapping[str, str] = {}
) -> None:
    """A page that lets the reader choose a baseline, a clock or backends passes its `view`."""
    export = partial(export_runs, runs, view=view, choices=choices)
    stem = file_stem(runs[0].id) if len(runs) == 1 else f"attncore-{len(runs)}-runs"
    with st.popover("Export", icon=":material/download:", disabled=not runs):
        if view:
            text.small(
                "The report follows the choices on this page, and the workbook those at its side.",
                "The other files hold every row of its runs.",
            )
        is_large = sum(run.rows for run in runs) > _AT_ONCE_UP_TO
        for suffix in _FORMATS:
            name = f"{stem}.{suffix}"
            if is_large:
                _prepare_first(export, suffix, name)
            else:
                _download(export, suffix, name)


def verification_menu(verification: Verification) -> None:
    export = partial(export_verifications, [verification])
    with st.popover("Export", type="tertiary", icon=":material/download:"):
        for suffix in (suffix for suffix in _FORMATS if suffix in TABLE_FORMATS):
            name = f"{file_stem(verification.id)}.{suffix}"
            _download(export, suffix, name, key=f"download_{verification.id}_{suffix}")


def _download(export: Callable[..., bytes], suffix: str, name: str, key: str | None = None) -> None:
    label, mime = _FORMATS[suffix]
    content = partial(export, suffix)
    st.download_button(label, content, name, mime, key=key, on_click="ignore", width="stretch")


@st.fragment
def _prepare_first(export: Callable[..., bytes], suffix: str, name: str) -> None:
    """A download button cannot show progress or a warning, so a large file is made first."""
    label, mime = _FORMATS[suffix]
    place = st.empty()
    if not place.button(f"Prepare the {label}", width="stretch"):
        return

    def show(share: float) -> None:
        place.progress(share, f"Writing the {label}")

    show(0)
    try:
        content = export(suffix, progress=show, warn=text.small)
    except InputError as error:
        text.notice(str(error), "bad")
        return
    place.download_button(
        f"Save the {label}", content, name, mime, on_click="ignore", type="primary", width="stretch"
    )
