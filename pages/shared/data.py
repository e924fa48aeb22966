"""Choosing runs, and keeping their rows in memory between one click and the next."""

from collections import Counter
from collections.abc import Container, Sequence
from functools import lru_cache
from typing import Any

import pandas as pd
import streamlit as st

from attncore.report.frames import View, load_frame
from attncore.report.headline import Headline, headline
from attncore.result import FAILURES
from attncore.store.runs import Run, Store
from pages.shared import access, text, url

Runs = tuple[Run, ...]  # a Run changes whenever its rows or its label do, so it is a cache key


@lru_cache(maxsize=12)
def frame_of(runs: Runs) -> pd.DataFrame:
    return load_frame(runs)


@lru_cache(maxsize=16)
def rows_of(runs: Runs, device: str, workload: str | None) -> pd.DataFrame:
    frame = frame_of(runs)
    keep = (frame["device"] == device) & (frame["workload"] == workload if workload else True)
    return frame if keep.all() else frame[keep]


@lru_cache(maxsize=16)
def view_of(
    runs: Runs,
    device: str,
    workload: str | None,
    baseline: str = "",
    clock: str = "",
    allow_approximate: bool = False,
) -> View:
    return View.of(rows_of(runs, device, workload), baseline, clock, allow_approximate)


@lru_cache(maxsize=16)
def headline_of(run: Run, device: str, workload: str, height: int) -> Headline:
    return headline(view_of((run,), device, workload), height)


def saved_runs() -> list[Run]:
    """Stops the page, with a word on what to do, if there are none."""
    runs = Store().list().runs
    if not runs:
        text.empty("There are no results yet.\nMeasure some here, or with: attncore run quick")
        if not access.read_only():
            st.page_link("run.py", label="Start a run", icon=":material/play_arrow:")
        st.stop()
    return runs


def run_names(runs: Sequence[Run]) -> dict[str, str]:
    """A name for each run id. All differ, since a widget tells its options apart by name."""
    names: dict[str, str] = {}
    taken: set[str] = set()
    cards = Counter(suite for suite, _ in {(run.suite, run.devices) for run in runs})
    for run in runs:
        card = ", ".join(run.devices).replace("NVIDIA ", "") if cards[run.suite] > 1 else ""
        when = "example" if run.origin == "example" else f"{run.started_at:%b %d %H:%M}"
        state = "" if run.finished else "unfinished"
        name = " · ".join(filter(None, (run.suite, run.label, card, when, state)))
        spellings = (name, f"{name} · {run.id[-4:]}", f"{name} · {run.id}")
        names[run.id] = next((text for text in spellings if text not in taken), run.id)
        taken.add(names[run.id])
    return names


def pick_runs(runs: Sequence[Run], many: bool = False, **more: Any) -> Runs:
    """The runs in the URL, else those last seen on another page, else the first."""
    by_id = {run.id: run for run in runs}
    asked = [name for name in st.query_params.get_all("run") if name]
    note_missing(by_id)
    seen = st.session_state.get("runs_seen", [])
    choices = ([name for name in names if name in by_id] for names in (asked, seen, [runs[0].id]))
    ids = next(filter(None, choices))[: None if many else 1]
    url.pin("run", ids)
    if many:
        hint = "Add runs to overlay them, such as two labelled versions of one kernel."
        ids = url.several("Runs", "run", run_names(runs), help=hint, wrap=True, **more)
    else:
        url.select("Run", "run", run_names(runs), **more)
    return remember(tuple(by_id[name] for name in ids))


def remember(runs: Runs) -> Runs:
    st.session_state["runs_seen"] = [run.id for run in runs]
    return runs


def note_missing(known: Container[str]) -> None:
    if missing := [name for name in st.query_params.get_all("run") if name and name not in known]:
        text.notice(f"The run {missing[0]} is not here, so another is shown.", "warn")


def pick_device(runs: Runs, workload: str | None = None) -> str:
    """Charts never mix devices."""
    frame = frame_of(runs)
    column = frame.loc[frame["workload"] == workload, "device"] if workload else frame["device"]
    devices = list(column.unique())
    return url.select("Device", "device", devices) if len(devices) > 1 else str(devices[0])


def has_failures(run: Run) -> bool:
    return any(status in FAILURES for status, _ in run.statuses)


def heaviest_first(runs: Sequence[Run], workload: str | None = None) -> list[Run]:
    """The user's runs as they are, then the examples, by how much of a workload each holds."""
    examples = [run for run in runs if run.origin == "example"]
    examples.sort(key=lambda run: _weight(run, workload), reverse=True)
    return [run for run in runs if run.origin != "example"] + examples


@lru_cache(maxsize=64)
def _weight(run: Run, workload: str | None) -> float:
    rows = run.table(["workload", "status", "flops"]).to_pandas()
    keep = (rows["status"] == "ok") & (rows["workload"] == (workload or "dense"))
    return float(rows.loc[keep, "flops"].astype(float).sum())
