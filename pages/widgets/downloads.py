"""Download buttons. A file is made only when its button is pressed."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import streamlit as st

from attncore.analysis.views import View
from attncore.errors import InputError
from attncore.exchange.export import TABLE_FORMATS, export_runs, export_verifications
from attncore.store.run_file import Run
from attncore.store.runs import file_stem
from attncore.store.trials import Verification
from pages.widgets import text

_AT_ONCE_UP_TO = 5000  # rows
_TITLES = {
    "html": "HTML report",
    "xlsx": "Excel workbook",
    "csv": "CSV",
    "json": "JSON",
    "parquet": "Parquet",
}


def download(
    label: str, content: str | bytes | Callable[[], str | bytes], name: str, **more: Any
) -> None:
    st.download_button(label, content, name, on_click="ignore", icon=":material/download:", **more)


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
        for suffix, title in _TITLES.items():
            if is_large:
                _prepare_first(title, partial(export, suffix), f"{stem}.{suffix}")
            else:
                download(title, partial(export, suffix), f"{stem}.{suffix}", width="stretch")


def verification_menu(verification: Verification) -> None:
    with st.popover("Export", type="tertiary", icon=":material/download:"):
        for suffix in (suffix for suffix in _TITLES if suffix in TABLE_FORMATS):
            export = partial(export_verifications, [verification], suffix)
            name = f"{file_stem(verification.id)}.{suffix}"
            key = f"download_{verification.id}_{suffix}"
            download(_TITLES[suffix], export, name, key=key, width="stretch")


@st.fragment
def _prepare_first(label: str, export: Callable[..., bytes], name: str) -> None:
    """A download button cannot show progress or a warning, so a large file is made first."""
    place = st.empty()
    if not place.button(f"Prepare the {label}", width="stretch"):
        return

    def show(share: float) -> None:
        place.progress(share, f"Writing the {label}")

    show(0)
    try:
        content = export(progress=show, warn=text.small)
    except InputError as error:
        text.notice(str(error), "bad")
        return
    with place:
        download(f"Save the {label}", content, name, type="primary", width="stretch")
