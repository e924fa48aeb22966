"""The Explore page: one workload of some runs, as charts and as a table."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import streamlit as st

from attncore.analysis.defaults import Subject, best_first, subjects_of
from attncore.analysis.kinds import is_serving
from attncore.analysis.slices import narrow
from attncore.analysis.views import View, has_failures, in_workload_order, split_variant
from attncore.cases.workloads import STEPS
from attncore.exchange.export import table_csv
from attncore.report.charts.catalogue import charts_on
from attncore.report.charts.ranking import RANKING, RIVALS
from attncore.report.text.accuracy import verdict
from attncore.report.text.fields import scope, workload_title
from attncore.report.text.runs import run_name
from attncore.report.text.speed import fastest_in_every_case
from attncore.report.wide import by_measure
from attncore.store.run_file import Run
from attncore.traffic.grid import SUITE_NAME as GRID
from pages.widgets import data, query, text, url
from pages.widgets.charts import (
    CONTROLS,
    conclude,
    pick_chart,
    show_chart,
    show_warnings,
    warn_of_the_baseline,
)
from pages.widgets.detail import show_clicked
from pages.widgets.downloads import download, export_menu
from pages.widgets.filters import pick_cases, pick_view
from pages.widgets.find_case import find_case


def pick_subject(saved: Sequence[Run]) -> tuple[Subject, data.Runs]:
    """Every saved run's workloads and cards are offered. Runs that the URL names come first."""
    by_id = {run.id: run for run in saved}
    named = [by_id[name] for name in data.named_runs() if name in by_id]
    chosen = [by_id[name] for name in data.chosen_runs() if name in by_id]
    newest_own = [run for run in data.in_usual_order(saved)[:1] if run.origin != "example"]
    first_choice = (named or chosen or newest_own)[:1]

    def replace_runs_that_lack_it() -> None:
        """A run of the same name takes the place of each, if there is one."""
        subject = query.get("workload", workload), query.get("device", device)
        having = {run_name(run): run.id for run in saved[::-1] if subject in subjects_of(run)}
        ids = (
            run.id if subject in subjects_of(run) else having.get(run_name(run)) for run in named
        )
        query.put("run", list(dict.fromkeys(filter(None, ids))))

    workloads = workloads_in(saved)
    usual = workloads_in(first_choice) or [w for w in workloads if is_serving(w)]
    titles = {name: workload_title(name) for name in workloads}
    workload = url.select(
        "Workload", "workload", titles, next(iter(usual), None), on_change=replace_runs_that_lack_it
    )
    holders = data.in_usual_order(best_first(saved, workload))
    likeliest = [*named, *chosen, *holders]
    devices = [d for run in likeliest for w, d in sorted(subjects_of(run)) if w == workload]
    cards = {device: device.removeprefix("NVIDIA ") for device in sorted(devices)}
    device = url.select("Card", "device", cards, devices[0], on_change=replace_runs_that_lack_it)
    runs = [run for run in holders if (workload, device) in subjects_of(run)]
    return (workload, device), data.pick_runs(runs, many=True)


def workloads_in(runs: Sequence[Run]) -> list[str]:
    return in_workload_order({workload for run in runs for workload, _ in subjects_of(run)})


def pick_backends(view: View, shown: str) -> tuple[View, str]:
    """Also says what is left out. One backend alone needs something to be set against."""
    rows, names = view.rows, sorted(view.rows["backend"].unique())
    if not (chosen := url.several("Backends", "backend", names, placeholder="All", wrap=True)):
        return view, ""
    keep, is_baseline = rows["backend"].isin(chosen), rows["series"] == view.baseline
    has_baseline, series = (keep & is_baseline).any(), rows.loc[keep, "series"].nunique()
    if len(chosen) > 1 or (has_baseline and series > 1):
        return view.filtered(keep), "Only the chosen backends are compared."
    if shown == RIVALS.key:
        return view, f"Every backend is shown, since any may be the best rival of {chosen[0]}."
    if has_baseline:
        note = f"{chosen[0]} is the baseline. To compare it, add a backend or change the baseline."
        return view.filtered(keep), note
    note = f"{chosen[0]} is compared only with the baseline, {view.baseline}."
    return view.filtered(keep | is_baseline), note


def table(view: View) -> View:
    """Returns the rows that it shows."""
    with st.container(horizontal=True, gap="xsmall"):
        view = narrow(view, CONTROLS.hold)
    warn_of_the_baseline(view)
    conclude(fastest_in_every_case(view), view)
    wide = by_measure(view)
    formats: dict[Any, Any] = {}
    for number, measure in enumerate(wide.columns.get_level_values(0), 1):
        values = wide.iloc[:, number - 1]
        if not measure:
            formats[number] = st.column_config.Column(pinned=True)
        elif values.dtype == float:
            digits = "%,.1f" if values.min() >= 10 else "%,.2f" if values.min() >= 0.1 else "%.3g"
            formats[number] = st.column_config.NumberColumn(format=digits)
    st.dataframe(
        wide,
        hide_index=True,
        column_config=formats,
        placeholder="–",
        height=400 if len(wide) > 10 else "content",
    )
    with st.container(horizontal=True, vertical_alignment="center"):
        text.small(scope(view))
        download("This table as CSV", partial(table_csv, view), "attncore-table.csv")
    return view


saved = data.worth_showing(data.saved_runs())
header = text.page_title("Explore", "Pick a workload and a card, and see which kernel wins where.")
left, right = st.container(key="answer_first").columns([2, 8], gap="medium")
side = left.container(gap="xsmall")
with side:
    (workload, device), chosen_runs = pick_subject(saved)
with header:
    plain_workload = split_variant(workload)[0]
    # A server's steps and a grid's differ in several lengths at once, so a trend holds few of them.
    is_scattered = plain_workload in STEPS or {run.suite for run in chosen_runs} == {GRID}
    usual = RANKING.key if is_scattered else None
    shown = pick_chart("explore", plain_workload, {"table": "Table"}, usual)
with side:
    if shown == "winners" and len(chosen_runs) > 1:  # a margin compares only times taken together
        wanted = url.select("Map of", "of", data.run_names(chosen_runs))
        chosen_runs = tuple(run for run in chosen_runs if run.id == wanted)
    view, left_out = pick_backends(pick_view(chosen_runs, device, workload), shown)
    view = pick_cases(view)
    text.small("" if has_failures(view.rows) else verdict(view.rows), "Click a result for details.")
with right, st.container(gap="xsmall"):
    text.say(f"{workload_title(workload)} · {device}", "eyebrow on-phone")
    show_warnings(view)
    text.notice(left_out)
    if shown == "table":
        view, choices = table(view), query.choices()
    else:
        choices = show_chart(charts_on("explore", plain_workload)[shown], view)
with header:
    is_searching = st.button("Find a case", icon=":material/search:")
    export_menu(chosen_runs, view, choices)
if is_searching:
    find_case(saved)
else:
    show_clicked(chosen_runs)
