"""Choosing runs, and keeping their rows in memory between one click and the next."""

from collections import Counter
from collections.abc import Container, Sequence
from functools import lru_cache
from typing import Any

import pandas as pd
import streamlit as st

from attncore.analysis.views import View, load_frame, of_workload
from attncore.report.text.runs import suite_name
from attncore.store.run_file import Run
from attncore.store.runs import Store
from pages.server import access
from pages.widgets import query, text, url

Runs = tuple[Run, ...]  # a Run changes whenever its rows or its label do, so it is a cache key
EXAMPLES = "examples"  # it stands for a run's id where the user chose all the shipped examples


@lru_cache(maxsize=12)
def frame_of(runs: Runs) -> pd.DataFrame:
    return load_frame(runs)


@lru_cache(maxsize=16)
def rows_of(runs: Runs, device: str, workload: str | None) -> pd.DataFrame:
    frame = frame_of(runs)
    keep = (frame["device"] == device) & (of_workload(frame, workload) if workload else True)
    return frame if keep.all() else frame[keep]


@lru_cache(maxsize=16)
def view_of(runs: Runs, device: str, workload: str | None, *choices: Any) -> View:
    """`choices` are the baseline, the clock, and whether approximate kernels are ranked."""
    return View.of(rows_of(runs, device, workload), *choices)


def saved_runs() -> list[Run]:
    """Stops the page, with a word on what to do, if there are none."""
    listing = Store().list()
    runs = listing.runs
    for path in listing.unreadable_since(runs[0]) if runs else listing.unreadable:
        text.notice(f"Skipped: {listing.unreadable[path]}", "warn")
    if not runs:
        text.empty("There are no results yet.\nMeasure some here, or with: attncore run quick")
        if not access.read_only():
            st.page_link("run/run.py", label="Start a run", icon=":material/play_arrow:")
        st.stop()
    return runs


def worth_showing(runs: Sequence[Run]) -> list[Run]:
    """A run in which nothing could run is shown only to someone who asks for it."""
    asked_for = {*named_runs(), *chosen_runs()}
    return [run for run in runs if not run.ran_nothing or run.id in asked_for] or list(runs)


def run_names(runs: Sequence[Run]) -> dict[str, str]:
    """A name for each run id. All differ, since a widget tells its options apart by name."""
    names: dict[str, str] = {}
    taken: set[str] = set()
    cards = Counter(suite for suite, _ in {(run.suite, run.devices) for run in runs})
    for run in runs:
        card = ", ".join(run.devices).replace("NVIDIA ", "") if cards[run.suite] > 1 else ""
        when = "example" if run.origin == "example" else f"{run.started_at:%b %d %H:%M}"
        state = "" if run.finished else "unfinished"
        name = " · ".join(filter(None, (suite_name(run), run.label, card, when, state)))
        spellings = (name, f"{name} · {run.id[-4:]}", f"{name} · {run.id}")
        names[run.id] = next((text for text in spellings if text not in taken), run.id)
        taken.add(names[run.id])
    return names


def named_runs() -> list[str]:
    """The ids in the URL."""
    return [name for name in query.get_all("run") if name]


def in_usual_order(runs: Sequence[Run]) -> list[Run]:
    """The examples move ahead of the user's own runs while they are what the user chose."""
    if EXAMPLES in chosen_runs():
        return sorted(runs, key=lambda run: run.origin != "example")
    return list(runs)


def current_runs(runs: Sequence[Run], many: bool = False) -> Runs:
    """The runs in the URL, else those that the user last chose on any page, else the first."""
    by_id = {run.id: run for run in runs}
    wanted = (named_runs(), chosen_runs()[:: 1 if many else -1], [in_usual_order(runs)[0].id])
    choices = ([by_id[name] for name in names if name in by_id] for names in wanted)
    return tuple(next(filter(None, choices))[: None if many else 1])


def pick_runs(runs: Sequence[Run], many: bool = False, **more: Any) -> Runs:
    by_id = {run.id: run for run in runs}
    note_missing(by_id)
    ids = [run.id for run in current_runs(runs, many)]
    query.put("run", ids)
    more["on_change"] = remember_choice
    if many:
        hint = "Add runs to overlay them, such as two labelled versions of one kernel."
        ids = url.several("Runs", "run", run_names(runs), help=hint, wrap=True, **more)
    else:
        url.select("Run", "run", run_names(runs), **more)
    return tuple(by_id[name] for name in ids)


def remember_choice() -> None:
    """Only a run that the user picked follows them to other pages: a default never does."""
    st.session_state["runs_chosen"] = named_runs()
    query.forget_other_pages()


def open_link(page: str, label: str, run_id: str, **more: Any) -> None:
    """A link that chooses a run, where one with `run` would only show it."""
    st.page_link(page, label=label, query_params={"open": run_id}, **more)


def choose(run_id: str) -> None:
    query.put("run", run_id)
    query.drop("open")
    remember_choice()


def keep_choice(went_back_or_forward: bool) -> None:
    """Every page's URL has the choice, from which it comes back after a reload, or after Back."""
    if went_back_or_forward:
        del st.session_state["runs_chosen"]
    if chosen := st.session_state.setdefault("runs_chosen", query.get_all("chosen")):
        query.put("chosen", chosen)


def chosen_runs() -> list[str]:
    return list(st.session_state.get("runs_chosen", []))


def note_missing(known: Container[str], key: str = "run") -> None:
    """Says so if the URL names a run that this page cannot show."""
    if missing := [name for name in query.get_all(key) if name and name not in known]:
        saved = any(run.id == missing[0] for run in Store().list().runs)
        why = "has nothing for this view" if saved else "is not here"
        text.notice(f"The run {missing[0]} {why}, so another is shown.", "warn")


def pick_device(runs: Runs, workload: str | None = None) -> str:
    """Charts never mix devices."""
    frame = frame_of(runs)
    column = frame.loc[frame["workload"] == workload, "device"] if workload else frame["device"]
    devices = list(column.unique())
    return url.select("Card", "device", devices) if len(devices) > 1 else str(devices[0])
