"""The Overview page: for each workload, who wins, by how much, and whether it is right."""

import streamlit as st

from attncore.report import defaults, findings, markup
from attncore.report.charts import winners
from attncore.report.fields import listed
from attncore.report.ranking import mean_ranking
from attncore.report.slices import default_slice, default_y
from attncore.report.topics import Topic
from attncore.result import FAILURES
from attncore.selection import TIE_RULE
from pages.overview.models_board import models_board
from pages.overview.summary import CHART_HEIGHT, example_runs, topics_in, workloads_of
from pages.widgets import data, text, url
from pages.widgets.charts import chart
from pages.widgets.detail import show_clicked
from pages.widgets.downloads import export_menu

EXAMPLES = "examples"


def card(topic: Topic) -> None:
    run, view, brief = topic.run, data.topic_view(topic), data.headline_of(topic, CHART_HEIGHT)
    place = {"run": run.id, "workload": topic.workload}
    place |= {"device": topic.device} if run.devices[1:] else {}
    page, query = "explore/explore.py", place | {"view": "ranking"} | topic.filters
    if view.rows["time_us"].isna().all():
        page, query = "correctness.py", place
    elif view.is_video:
        page, query = "video.py", place
    with st.container(horizontal=True, vertical_alignment="center"):
        text.say(topic.title + (f" · {topic.device}" if len(devices) > 1 else ""), "eyebrow")
        st.page_link(
            page,
            label="Explore",
            query_params=query,
            icon=":material/arrow_forward:",
            icon_position="right",
        )
    text.conclusion(brief.sentence, brief.details)
    if brief.figure:
        chart(
            brief.figure, "_".join(["card", topic.device, topic.workload, *topic.filters.values()])
        )
    text.small(*findings.approximations(view.rows))
    if findings.has_failures(view.rows):
        failures(findings.verdict(view.rows), place)
    text.folded(
        "How this was measured",
        f"From the run {run.suite}, {findings.provenance(run)}. {findings.verdict(view.rows)}",
        brief.caption,
        TIE_RULE,
        findings.host_bound(view),
    )


def failures(verdict: str, place: dict[str, str]) -> None:
    with st.container(horizontal=True, vertical_alignment="center"):
        text.notice(verdict, "bad")
        st.page_link("correctness.py", label="See where", query_params=place)


def where_each_wins(topic: Topic) -> None:
    part = default_slice(data.topic_view(topic), default_y)
    text.say("Which wins where", "eyebrow")
    chart(winners.winner_figure(part), f"winners_{topic.workload}")
    text.small(winners.CAPTION, part.caption)


def legend(topics: list[Topic]) -> str:
    said = []
    first = data.topic_view(topics[0])
    if not first.is_video and len(mean_ranking(first).means) > 1:
        said.append("In a ranking, a bar is an average and a dot is one case.")
    if any("attncore" in topic.run.backends for topic in topics):
        said.append("The backend named attncore is this project's own kernel.")
    for topic in topics:
        said += findings.namesakes(data.topic_view(topic).rows)
    return " ".join(dict.fromkeys(said))


def section(title: str, topics: list[Topic]) -> None:
    if not topics:
        return
    with st.container(horizontal=True, vertical_alignment="bottom"):
        st.html(markup.paragraph(title, "section"), width="content")
        text.small(legend(topics))
    doubts = (findings.doubts(data.topic_view(topic).rows) for topic in topics)
    text.notice(" ".join(dict.fromkeys(doubt for some in doubts for doubt in some)), "warn")
    for first in range(0, len(topics), 2):
        pair = topics[first : first + 2]
        columns = st.columns(2, border=True)
        for column, topic in zip(columns, pair, strict=False):
            with column, st.container(gap="xxsmall"):
                card(topic)
        if len(pair) == 1:
            with columns[1], st.container(gap="xxsmall"):
                where_each_wins(pair[0])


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
    if shown == EXAMPLES:
        run_of = example_runs(shipped)
        about = "From the real runs that come with attncore, not from this machine."
    else:
        only = by_id[shown]
        run_of = workloads_of(only)
        about = " · ".join(filter(None, (only.suite, only.label, findings.provenance(only))))
    runs = tuple(dict.fromkeys(run_of.values()))
    warned_of = [r for r in shipped if shown == EXAMPLES and defaults.has_status(r, *FAILURES)]
    export_menu(tuple(dict.fromkeys([*runs, *warned_of])))
devices = sorted({device for run in runs for _, device in defaults.subjects_of(run)})
with heading:
    text.page_title(f"Which attention kernel is fastest on {listed(devices)}?", about)
if newest not in (shown, EXAMPLES) and by_id[newest].added_at > runs[0].added_at:
    st.page_link(
        "overview/overview.py",
        label="Open the newest run",
        icon=":material/update:",
        query_params={"run": newest},
    )

section("Serving", topics_in(run_of, serving=True))
after_serving = st.container()  # it is filled last, since advice takes longer than a chart
section("Training, prefill and video", topics_in(run_of, serving=False))
for failed in warned_of:
    verdict = findings.verdict(data.frame_of((failed,)))
    failures(f"In the {failed.suite} example, {verdict}", {"run": failed.id})
with after_serving if shown == EXAMPLES else st.container():
    models_board(saved)
show_clicked(runs)
