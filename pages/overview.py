"""The Overview page: for each workload, who wins, by how much, and whether it is right."""

import streamlit as st

from attncore.cases.workloads import WORKLOADS
from attncore.report import findings
from attncore.report.fields import listed
from attncore.report.figures import winners
from attncore.report.frames import workloads_of
from attncore.report.slices import default_slice, default_y
from attncore.store.runs import Run
from pages.shared import data, text, url
from pages.shared.charts import chart
from pages.shared.detail import show_clicked
from pages.shared.downloads import export_menu

EXAMPLES = "examples"
Topic = tuple[Run, str, str]  # a run, a device and a workload


def topics_of(run: Run) -> list[Topic]:
    devices = data.frame_of((run,))["device"].unique()
    return [(run, d, w) for d in devices for w in workloads_of(data.rows_of((run,), d, None))]


def example_topics(examples: list[Run]) -> list[Topic]:
    """For each workload, the example that holds the most of it."""
    holders = {w: [run for run in examples if w in run.workloads] for w in WORKLOADS}
    chosen = {w: data.heaviest_first(runs, w)[0] for w, runs in holders.items() if runs}
    return [(run, run.devices[0], workload) for workload, run in chosen.items()]


def card(run: Run, device: str, workload: str, height: int) -> None:
    view = data.view_of((run,), device, workload)
    brief = data.headline_of(run, device, workload, height)
    place = {"run": run.id, "workload": workload} | ({"device": device} if run.devices[1:] else {})
    about = [findings.workload_title(workload)]
    if run.origin == "example" and run.suite != workload:
        about.append(run.suite)
    if "device" in place:
        about.append(device)
    with st.container(horizontal=True, vertical_alignment="center"):
        text.say(" · ".join(about), "eyebrow")
        page = "video.py" if view.is_video else "explore.py"
        page = page if view.rows["time_us"].notna().any() else "correctness.py"
        arrow = {"icon": ":material/arrow_forward:", "icon_position": "right"}
        st.page_link(page, label="Explore", query_params=place, **arrow)  # type: ignore[arg-type]
    text.say(brief.sentence, "finding")
    if brief.figure:
        chart(brief.figure, f"card_{device}_{workload}")
    if findings.has_failures(view.rows):
        with st.container(horizontal=True, vertical_alignment="center"):
            text.notice(findings.verdict(view.rows), "bad")
            st.page_link("correctness.py", label="See where", query_params=place)
        text.small(brief.caption)
    else:
        text.small(f"{findings.verdict(view.rows)} {brief.caption}")


def where_each_wins(run: Run, device: str, workload: str) -> None:
    part = default_slice(data.view_of((run,), device, workload), default_y)
    text.say("Which wins where", "eyebrow")
    chart(winners.winner_figure(part), "winners")
    text.small(part.caption, winners.CAPTION)


saved = data.saved_runs()
by_id = {run.id: run for run in saved}
shipped = [run for run in saved if run.origin == "example"]
names = data.run_names([run for run in saved if run.origin != "example"])
names |= {EXAMPLES: "Shipped examples"} if shipped else {}
newest = next(iter(names))
names |= data.run_names(shipped)
data.note_missing(names)

heading, controls = st.columns([3, 2], vertical_alignment="center")
with controls, st.container(horizontal=True, vertical_alignment="center"):
    shown = url.select("Run", "run", names, label_visibility="collapsed")
    url.pin("run", [shown])
    topics = example_topics(shipped) if shown == EXAMPLES else topics_of(by_id[shown])
    runs = tuple(dict.fromkeys(run for run, _, _ in topics))
    warned_of = [run for run in shipped if shown == EXAMPLES and data.has_failures(run)]
    export_menu(tuple(dict.fromkeys([*runs, *warned_of])))
data.remember(runs[:1])
with heading:
    devices = listed(list(dict.fromkeys(device for _, device, _ in topics)))
    about = " · ".join(filter(None, (runs[0].suite, runs[0].label, findings.provenance(runs[0]))))
    if shown == EXAMPLES:
        about = "Shipped examples: real runs that come with attncore, not measured on this machine."
    text.title(f"Which attention kernel is fastest on {devices}?", about)
if newest not in (shown, EXAMPLES) and by_id[newest].added_at > runs[0].added_at:
    st.page_link(
        "overview.py",
        label="Open the newest run",
        icon=":material/update:",
        query_params={"run": newest},
    )
warnings = (warning for run in runs for warning in findings.warnings(data.frame_of((run,))))
text.notice(" ".join(dict.fromkeys(warnings)), "warn")
for first in range(0, len(topics), 2):
    pair = topics[first : first + 2]
    columns = st.columns(2, border=True)
    if len(pair) == 1:
        with columns[1], st.container(gap="xxsmall"):
            where_each_wins(*pair[0])
    for column, topic in zip(columns, pair, strict=False):
        with column, st.container(gap="xxsmall"):
            card(*topic, height=190 if len(topics) > 2 else 380)
for other in (run for run in shipped if shown == EXAMPLES and run not in runs):
    if data.has_failures(other):
        with st.container(horizontal=True, vertical_alignment="center"):
            text.notice(f"In {other.suite}, {findings.verdict(data.frame_of((other,)))}", "bad")
            st.page_link("correctness.py", label="See where", query_params={"run": other.id})
show_clicked(runs)
