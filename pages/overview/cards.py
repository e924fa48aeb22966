"""The Overview's cards: for each topic, a finding and the chart that bears it out."""

from functools import lru_cache

import pandas as pd
import streamlit as st

from attncore.analysis.caveats import caveats_of
from attncore.analysis.topics import Topic, topics_of
from attncore.analysis.view_caveats import view_caveats
from attncore.analysis.views import View, has_failures
from attncore.report.charts.catalogue import summary_chart
from attncore.report.charts.chart import Chart, Controls, Drawing
from attncore.report.charts.ranking import RIVALS
from attncore.report.charts.winners import WINNER_MAP
from attncore.report.text import caveats
from attncore.report.text.accuracy import verdict
from attncore.report.text.fields import KIND_TITLES, workload_title
from attncore.report.text.runs import provenance, run_name
from attncore.report.text.speed import fastest
from attncore.report.units import listed
from attncore.result import FAILURES
from attncore.store.run_file import Run
from pages.widgets import data, text
from pages.widgets.charts import chart


@lru_cache(maxsize=8)
def cached_topics(runs: data.Runs) -> list[Topic]:
    return topics_of(runs)


@lru_cache(maxsize=64)
def _drawing_of(shown: Chart, view: View) -> Drawing | None:
    return shown.draw(view, Controls.answering({}))


def _title(topic: Topic, topics: list[Topic]) -> str:
    """A kind of case that two workloads have is told apart by their names."""
    if not topic.kind:
        return workload_title(topic.workload)
    has_twin = any(each.kind == topic.kind and each.workload != topic.workload for each in topics)
    return KIND_TITLES[topic.kind] + (f" · {workload_title(topic.workload)}" if has_twin else "")


def _card(topic: Topic, title: str, runs: data.Runs, is_pooled: bool) -> None:
    view, rows = topic.view, topic.view.rows
    sources = [run for run in runs if run.id in set(rows["run_id"].unique())]
    shown = RIVALS if is_pooled and _drawing_of(RIVALS, view) else summary_chart(view)
    drawing = _drawing_of(shown, view)
    place = {"workload": topic.workload, "device": view.device}
    query = place | {"run": [run.id for run in sources], "view": shown.key}
    query |= {"kind": topic.kind} if topic.kind else {}
    query |= {"with_ours": "True"} if is_pooled else {}
    names_device = not is_pooled and len(runs[0].devices) > 1
    with st.container(horizontal=True, vertical_alignment="center"):
        text.say(title + (f" · {view.device}" if names_device else ""), "eyebrow")
        st.page_link(
            f"{shown.page}.py",
            label="Explore",
            query_params=query,
            icon=":material/arrow_forward:",
            icon_position="right",
        )
    finding = drawing.finding if drawing and shown is RIVALS else fastest(view)
    text.conclusion(finding.sentence, finding.details)
    if drawing:
        chart(drawing.figure, f"card_{view.device}_{topic.workload}_{topic.kind}")
    if (rows["status"] == "approximate").any():
        text.small(" ".join(caveats.small_print(caveats_of(rows))))
    if has_failures(rows):
        with st.container(horizontal=True, vertical_alignment="center"):
            text.notice(verdict(rows), "bad")
            _links_to_failures(rows[rows["status"].isin(FAILURES)], sources, place)
    text.folded(
        "How this was measured",
        *(f"From the run {run.suite}, {provenance(run)}." for run in sources),
        verdict(rows),
        *([*drawing.caption, *drawing.method] if drawing else ()),
        *caveats.small_print(view_caveats(drawing.view if drawing else view)),
    )


def _links_to_failures(failed: pd.DataFrame, runs: list[Run], place: dict[str, str]) -> None:
    """Correctness shows one run at a time. Only examples are pooled, so their names are our own."""
    counts, names = failed["run_id"].value_counts(), {run.id: run_name(run) for run in runs}
    if len(counts) == 1:
        query = place | {"run": counts.index[0]}
        st.page_link("correctness.py", label="See where", query_params=query)
        return
    with st.popover("See where", type="tertiary"):
        for run_id in counts.index:
            backends = listed(sorted(failed.loc[failed["run_id"] == run_id, "backend"].unique()))
            label = f"{counts[run_id]:,} in {names[run_id]}: {backends}"
            st.page_link("correctness.py", label=label, query_params=place | {"run": run_id})


def _where_each_wins(topic: Topic) -> None:
    if drawing := _drawing_of(WINNER_MAP, topic.view):
        text.say("Which wins where", "eyebrow")
        chart(drawing.figure, f"winners_{topic.workload}")
        text.small(*drawing.caption)


def section(title: str, topics: list[Topic], runs: data.Runs, is_pooled: bool) -> None:
    if not topics:
        return
    text.say(title, "section")
    notes = st.container(gap="xsmall")  # it is filled last, so that no chart waits for it
    for first in range(0, len(topics), 2):
        pair = topics[first : first + 2]
        has_room_for_a_map = len(pair) == 1 and not is_pooled  # a map is of one run
        columns = st.columns(len(pair) + has_room_for_a_map, border=True)
        for column, topic in zip(columns, pair, strict=False):
            with column, st.container(gap="xxsmall"):
                _card(topic, _title(topic, topics), runs, is_pooled)
        if has_room_for_a_map:
            with columns[1], st.container(gap="xxsmall"):
                _where_each_wins(pair[0])
    rows = pd.concat(topic.view.rows for topic in topics)
    about_exact = caveats_of(rows[rows["status"] != "approximate"])  # a card tells of the others
    key = "In a ranking, a bar is an average and a dot is one case."
    if is_pooled:
        key += " In brackets is the number of cases that a backend ran."
        key += " Of the grids behind estimates, only the cases that attncore ran too are counted."
    if (rows["backend"] == "attncore").any():
        key += " The backend named attncore is this project's own kernel."
    with notes:
        text.small(" ".join([key, *caveats.small_print(about_exact)]))
        found = caveats_of(rows) + [c for topic in topics for c in view_caveats(topic.view)]
        text.notice(" ".join(caveats.warnings(found)), "warn")
