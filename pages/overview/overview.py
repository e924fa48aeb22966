"""The Overview page: for each workload, who wins, by how much, and whether it is right."""

import streamlit as st

from attncore.report.text.runs import provenance, run_name
from attncore.report.units import listed
from pages.overview.cards import cached_topics, section
from pages.overview.models_board import models_board, verified_board
from pages.widgets import data, query, text, url
from pages.widgets.data import EXAMPLES
from pages.widgets.detail import show_clicked
from pages.widgets.downloads import export_menu

saved = data.worth_showing(data.saved_runs())
by_id = {run.id: run for run in saved}
shipped = [run for run in saved if run.origin == "example"]
names = data.run_names([run for run in saved if run.origin != "example"])
names |= {EXAMPLES: "Shipped examples"} if shipped else {}
newest = next(iter(names))
names |= data.run_names(shipped)
data.note_missing(names)

heading, controls = st.columns([2, 1], vertical_alignment="center")
with controls, st.container(horizontal=True, vertical_alignment="center"):
    usual = next(reversed(data.chosen_runs()), None)
    shown = url.select(
        "Run", "run", names, usual, label_visibility="collapsed", on_change=data.remember_choice
    )
    query.put("run", shown)
    is_pooled = shown == EXAMPLES
    runs = tuple(shipped) if is_pooled else (by_id[shown],)
    export_menu(runs)
topics = cached_topics(runs)
devices = sorted({topic.view.device for topic in topics}) or runs[0].devices
with heading:
    about = f"{run_name(runs[0])} · {provenance(runs[0])}"
    if is_pooled:
        about = (
            "From that card's real runs, which come with attncore and are not from this machine."
        )
    text.page_title(f"Which attention kernel is fastest on {listed(devices)}?", about)
if newest not in (shown, EXAMPLES) and by_id[newest].added_at > runs[0].added_at:
    st.button(
        "Open the newest run",
        type="tertiary",
        icon=":material/update:",
        on_click=data.choose,
        args=(newest,),
    )

verified_board(with_examples=is_pooled)
section("Serving", [topic for topic in topics if topic.kind], runs, is_pooled)
after_serving = st.container()  # it is filled last, since advice takes longer than a chart
others = [topic for topic in topics if not topic.kind]
section("Training, prefill and video", others, runs, is_pooled)
with after_serving if is_pooled else st.container():
    models_board()
show_clicked(runs)
