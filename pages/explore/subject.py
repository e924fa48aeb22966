"""Explore's first controls: a workload and a card, and then the runs that measured them."""

from collections.abc import Sequence

import streamlit as st

from attncore.analysis.defaults import Subject, best_first, subjects_of
from attncore.analysis.kinds import is_serving
from attncore.analysis.views import in_workload_order
from attncore.report.text.fields import workload_title
from attncore.store.runs import Run
from pages.widgets import data, url


def pick_subject(saved: Sequence[Run]) -> tuple[Subject, data.Runs]:
    """Every saved run's workloads and cards are offered. Runs that the URL names come first."""
    by_id = {run.id: run for run in saved}
    named = [by_id[name] for name in data.named_runs() if name in by_id]
    chosen = [by_id[name] for name in data.chosen_runs() if name in by_id]
    own = [run for run in saved if run.origin != "example"]
    first_choice = (named or chosen or own)[:1]

    def forget_runs_that_lack_it() -> None:
        workload, device = (st.session_state[f"url_{key}"] for key in ("workload", "device"))
        st.query_params["run"] = [run.id for run in named if (workload, device) in subjects_of(run)]

    workloads = _workloads(saved)
    usual = _workloads(first_choice) or [w for w in workloads if is_serving(w)]
    titles = {name: workload_title(name) for name in workloads}
    workload = url.select(
        "Workload", "workload", titles, next(iter(usual), None), on_change=forget_runs_that_lack_it
    )
    holders = best_first(saved, workload)
    likeliest = [*named, *chosen, *holders]
    devices = [d for run in likeliest for w, d in sorted(subjects_of(run)) if w == workload]
    cards = {device: device.removeprefix("NVIDIA ") for device in sorted(devices)}
    device = url.select("Card", "device", cards, devices[0], on_change=forget_runs_that_lack_it)
    runs = [run for run in holders if (workload, device) in subjects_of(run)]
    return (workload, device), data.pick_runs(runs, many=True)


def _workloads(runs: Sequence[Run]) -> list[str]:
    return in_workload_order({workload for run in runs for workload, _ in subjects_of(run)})
