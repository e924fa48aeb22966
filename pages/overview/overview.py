"""The Overview page: for each workload, who wins, by how much, and whether it is right."""

from functools import lru_cache

import pandas as pd
import streamlit as st

from attncore.analysis.caveats import caveats_of
from attncore.analysis.topics import Topic, topics_of
from attncore.analysis.view_caveats import view_caveats
from attncore.analysis.views import View, has_failures
from attncore.caveat import Severity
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
from pages.overview.models_board import models_board
from pages.widgets import data, text, url
from pages.widgets.charts import chart
from pages.widgets.detail import show_clicked
from pages.widgets.downloads import export_menu

EXAMPLES = "examples"
PAGE_FILES = {"explore": "explore/explore.py", "correctness": "correctness.py", "video": "video.py"}


@lru_cache(maxsize=8)
def cached_topics(runs: data.Runs) -> list[Topic]:
    return topics_of(runs)


@lru_cache(maxsize=64)
def drawing_of(shown: Chart, view: View) -> Drawing | None:
    return shown.draw(view, Controls.answering({}))


def card(topic: Topic) -> None:
    view, rows = topic.view, topic.view.rows
    sources = [run for run in runs if run.id in set(rows["run_id"].unique())]
    shown = RIVALS if is_pooled and drawing_of(RIVALS, view) else summary_chart(view)
    drawing = drawing_of(shown, view)
    place = {"workload": topic.workload, "device": view.device}
    query = place | {"run": [run.id for run in sources], "view": shown.key}
    query |= {"kind": topic.kind} if topic.kind else {}
    title = KIND_TITLES[topic.kind] if topic.kind else workload_title(topic.workload)
    with st.container(horizontal=True, vertical_alignment="center"):
        text.say(title + (f" · {view.device}" if len(devices) > 1 else ""), "eyebrow")
        st.page_link(
            PAGE_FILES[shown.page],
            label="Explore",
            query_params=query,
            icon=":material/arrow_forward:",
            icon_position="right",
        )
    finding = drawing.finding if drawing and shown is RIVALS else fastest(view)
    text.conclusion(finding.sentence, finding.details)
    if drawing:
        chart(drawing.figure, f"card_{view.device}_{topic.workload}_{topic.kind}")
    if has_failures(rows):
        with st.container(horizontal=True, vertical_alignment="center"):
            text.notice(verdict(rows), "bad")
            failed = rows.loc[rows["status"].isin(FAILURES), "run_id"].mode()[0]
            st.page_link("correctness.py", label="See where", query_params=place | {"run": failed})
    text.folded(
        "How this was measured",
        *(f"From the run {run.suite}, {provenance(run)}." for run in sources),
        verdict(rows),
        *([*drawing.caption, *drawing.method] if drawing else ()),
        *caveats.small_print(view_caveats(drawing.view if drawing else view)),
    )


def where_each_wins(topic: Topic) -> None:
    if drawing := drawing_of(WINNER_MAP, topic.view):
        text.say("Which wins where", "eyebrow")
        chart(drawing.figure, f"winners_{topic.workload}")
        text.small(*drawing.caption)


def section(title: str, topics: list[Topic]) -> None:
    if not topics:
        return
    rows = pd.concat(topic.view.rows for topic in topics)
    found = caveats_of(rows)
    found += [c for t in topics for c in view_caveats(t.view) if c.severity > Severity.DETAIL]
    text.say(title, "section")
    text.small(" ".join(filter(None, [legend(rows), *caveats.small_print(found)])))
    text.notice(" ".join(caveats.warnings(found)), "warn")
    for first in range(0, len(topics), 2):
        pair = topics[first : first + 2]
        has_room_for_a_map = len(pair) == 1 and not is_pooled  # a map is of one run
        columns = st.columns(len(pair) + has_room_for_a_map, border=True)
        for column, topic in zip(columns, pair, strict=False):
            with column, st.container(gap="xxsmall"):
                card(topic)
        if has_room_for_a_map:
            with columns[1], st.container(gap="xxsmall"):
                where_each_wins(pair[0])


def legend(rows: pd.DataFrame) -> str:
    key = "In a ranking, a bar is an average and a dot is one case."
    key += " In brackets is the number of cases that a backend ran." if is_pooled else ""
    has_ours = (rows["backend"] == "attncore").any()
    return key + (" The backend named attncore is this project's own kernel." if has_ours else "")


saved = data.saved_runs()
by_id = {run.id: run for run in saved}
shipped = [run for run in saved if run.origin == "example"]
names = data.run_names([run for run in saved if run.origin != "example"])
names |= {EXAMPLES: "Shipped examples"} if shipped else {}
newest = next(iter(names))
names |= data.run_names(shipped)
data.note_missing(names)

heading, controls = st.columns([2, 1], vertical_alignment="center")
with controls, st.container(horizontal=True, vertical_alignment="center"):
    shown = url.select(
        "Run", "run", names, label_visibility="collapsed", on_change=data.remember_choice
    )
    url.pin("run", [shown])
    is_pooled = shown == EXAMPLES
    runs = tuple(shipped) if is_pooled else (by_id[shown],)
    export_menu(runs)
topics = cached_topics(runs)
devices = sorted({topic.view.device for topic in topics}) or runs[0].devices
with heading:
    about = f"{run_name(runs[0])} · {provenance(runs[0])}"
    if is_pooled:
        about = "From all of the real runs that come with attncore, not from this machine."
    text.page_title(f"Which attention kernel is fastest on {listed(devices)}?", about)
if newest not in (shown, EXAMPLES) and by_id[newest].added_at > runs[0].added_at:
    st.page_link(
        "overview/overview.py",
        label="Open the newest run",
        icon=":material/update:",
        query_params={"run": newest},
    )

section("Serving", [topic for topic in topics if topic.kind])
after_serving = st.container()  # it is filled last, since advice takes longer than a chart
section("Training, prefill and video", [topic for topic in topics if not topic.kind])
with after_serving if is_pooled else st.container():
    models_board(saved)
show_clicked(runs)
