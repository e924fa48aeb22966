"""The Advisor page: from a model to the setting that was measured to be fastest for it."""

import json

import streamlit as st

from attncore.advice import text as words
from attncore.advice.advise import Advice
from attncore.advice.breakdown import breakdown
from attncore.advice.export import Data, to_data
from attncore.advice.measured import advice_elsewhere, measured_presets
from attncore.advice.picks import Pick
from attncore.errors import InputError
from attncore.jobs.background import list_jobs, start_job
from attncore.jobs.request import Request
from attncore.store.runs import Store, file_stem
from pages.shared import access, text, url
from pages.shared.advice_form import pick_advice
from pages.shared.charts import chart
from pages.shared.jobs import jobs_panel


def actions(advice: Advice, data: Data) -> None:
    gap = words.gap(advice)
    with st.container(horizontal=True, vertical_alignment="center"):
        if gap:
            text.notice(gap, "warn")
        elif advice.results:
            text.small(words.source(advice, data["clock"]))
        if not access.read_only():
            hint = "Measures these cases on this machine. Those it has measured are not repeated."
            if st.button("Measure here", type="primary" if gap else "secondary", help=hint):
                start_job(Request(advice.question.suite()), access.writable_store())
                st.query_params.pop("card", None)
                st.rerun()
        st.download_button(
            "JSON",
            json.dumps(data, indent=2),
            f"{file_stem(data['model'])}-choices.json",
            "application/json",
            on_click="ignore",
            icon=":material/download:",
        )
    if gap and advice.results:
        text.small(words.source(advice, data["clock"]))
    ours = [job for job in list_jobs(Store()) if job.suite == advice.question.model.name]
    if ours and ours[0].state != "finished":
        jobs_panel()


def measured_settings(data: Data) -> None:
    """Choosing one of the settings that have measurements puts it in the form."""
    options = {words.label(each): each for each in data["measured_settings"]}

    def apply() -> None:
        chosen = options[st.session_state.pop("advisor_measured")]
        values = chosen | {name: st.query_params.get(name) for name in ("model", "hub")}
        values["tp"] = chosen["tensor_parallel"]
        names = ("model", "hub", "engine", "traffic", "tp", "kv_dtype", "card")
        st.query_params.from_dict({name: values[name] for name in names if values[name]})
        # An uploaded table would override the chosen traffic, and only a new key clears it.
        st.session_state["advisor_resets"] = st.session_state.get("advisor_resets", 0) + 1

    if options:
        label = "These settings have measurements for this model"
        st.selectbox(label, list(options), index=None, key="advisor_measured", on_change=apply)


def show(table: words.Table) -> None:
    if table.rows:
        text.table(table.cells, table.headings)
        text.small(table.key)


def recommendation(advice: Advice, pick: Pick, said: Data, warnings: str) -> None:
    """The setting to paste, what it gains, and where each setting's time goes."""
    with st.container(border=True, gap="xsmall"):
        about = (words.purpose(advice, said), advice.question.model.name, advice.card or "")
        text.say(" · ".join(about), "eyebrow")
        text.say(said["headline"], "finding")
        if said["setting"] and not said["keep_default"]:
            st.code(said["setting"], None, wrap_lines=True)
        text.say(said["summary"])
        text.notice(warnings, "warn")
        if figure := breakdown(advice, pick):
            chart(figure, f"breakdown_{said['purpose']}", clickable=False)
        text.small(*words.left_out(said))


def comparisons(advice: Advice, data: Data) -> None:
    measured = [pick for pick in data["recommendations"] if pick["measured_steps"]]
    if not measured:
        return
    with st.expander("The figures for each setting and step"):
        for pick in measured:
            text.say(words.purpose(advice, pick), "eyebrow")
            show(words.settings_table(advice, pick))
            if pick["steps"] > 1:
                show(words.steps_table(pick))


def backends(advice: Advice, data: Data) -> None:
    picks = data["recommendations"]
    for pick, column in zip(picks, st.columns(len(picks), gap="xsmall"), strict=True):
        with column.container(border=True, gap=None, height="stretch"):
            text.say(pick["purpose"], "eyebrow")
            text.finding(pick["headline"])
            text.finding(pick["summary"], "small")
    text.small("For a setting to paste, choose an engine.")
    if figure := breakdown(advice, advice.picks(data["clock"])[0]):
        chart(figure, "breakdown", clickable=False)


def snippet(data: Data) -> None:
    won = {str(n): choice for n, choice in enumerate(data["choices"]) if choice["backend"]}
    if won:
        names = {n: f"{words.place(choice)}: {choice['backend']}" for n, choice in won.items()}
        choice = won[url.select("Call the winner", "snippet", names, list(names)[-1])]
        text.small(choice["note"] or "")
        if choice["snippet"]:
            st.code(choice["snippet"], "python")
        else:
            text.small(words.NO_SNIPPET)


text.page_title("Advisor", "Which attention setting is fastest for your model and traffic?")
settings, results = st.columns([2, 7], gap="medium")
runs = Store().list().runs
try:
    with settings, st.container(gap="xsmall"):
        advice, clock = pick_advice(runs)
except InputError as error:
    with results:
        text.notice(str(error), "bad")
    st.stop()
with results, st.container(gap="xsmall"):
    data = to_data(advice, clock, advice_elsewhere(advice, runs))
    notes = [f"Note: {note}." for note in data["notes"]]
    if data["engine"] and advice.results:
        warnings = [words.source(advice, clock), *notes] if advice.on_cpu else notes
        for pick, said in zip(advice.picks(clock), data["recommendations"], strict=True):
            recommendation(advice, pick, said, "\n".join(warnings))
            warnings = []
        text.say(words.about(advice))
    else:
        text.say(words.about(advice))
        text.notice("\n".join(notes), "warn")
    actions(advice, data)
    measured_settings(data)
    if not data["measured_settings"]:
        text.small(words.other_models(measured_presets(advice, runs)))
    if data["engine"]:
        text.small(*data["cautions"])
        comparisons(advice, data)
    elif advice.results:
        backends(advice, data)
    show(words.rows_table(advice, data))
    if traffic := data["traffic"]:
        if not data["engine"]:
            show(words.steps_table(data["recommendations"][0]))
        text.folded(f"What {traffic['name']} traffic is taken to be", *traffic["assumptions"])
    if not data["engine"]:
        text.small(*data["cautions"])
        snippet(data)
