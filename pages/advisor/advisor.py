"""The Advisor page: from a model to the setting that was measured to be fastest for it."""

from functools import partial

import streamlit as st

from attncore.advice.advice import Advice
from attncore.advice.question import Question
from attncore.advice.recommend import Recommendation
from attncore.backends.cards import local_arch
from attncore.errors import InputError
from attncore.jobs.advice_run import advice_request
from attncore.jobs.background import list_jobs, start_job
from attncore.models.hub import is_hub_id
from attncore.models.presets import PRESETS
from attncore.report.advice_html import advice_html
from attncore.report.advice_json import advice_json
from attncore.report.charts.advice import advice_figures
from attncore.report.charts.traffic import traffic_figure
from attncore.report.snippets import NO_SNIPPET, snippet_for
from attncore.report.text import advice as words
from attncore.report.text import advice_tables, caveats
from attncore.report.text import recommendation as verdict
from attncore.store.runs import Store, file_stem
from attncore.trials.job import start_verification
from attncore.trials.verify import can_verify
from pages.advisor.form import pick_advice
from pages.server import access
from pages.widgets import query, text, url
from pages.widgets.charts import chart
from pages.widgets.downloads import download
from pages.widgets.jobs import jobs_panel, launch


def card(recommendation: Recommendation, warnings: list[str]) -> None:
    """The setting to paste, what it gains, and where each setting's time goes."""
    model = recommendation.question.model
    with st.container(border=True, gap="xsmall"):
        about = (verdict.purpose(recommendation), model.name, recommendation.card or "")
        text.say(" · ".join(about), "eyebrow")
        text.say(verdict.headline(recommendation), "finding")
        if recommendation.setting:
            st.code(recommendation.setting, None, wrap_lines=True)
        text.say(verdict.summary(recommendation))
        text.notice("\n".join(warnings), "warn")
        for title, figure in advice_figures(recommendation).items():
            text.say(title, "eyebrow")
            chart(figure, f"{recommendation.scenario.purpose} {title}", clickable=False)
        text.small(*verdict.exclusions(recommendation))


def model_argument(question: Question) -> str:
    """How a command names the model. One that was uploaded is a file."""
    name = question.model.name
    if question.program:
        return "calls.toml"
    return name if question.model is PRESETS.get(name) or is_hub_id(name) else "config.json"


def actions(advice: Advice) -> None:
    question, gap = advice.question, words.gap(advice)
    text.notice(gap, "warn")
    can_measure_here = not access.read_only() and question.can_advise_on(local_arch())
    command = words.measuring_command(advice, model_argument(question))
    if command and not can_measure_here:
        text.small(words.before_the_command(advice))
        st.code(command, None, wrap_lines=True)
    with st.container(horizontal=True, vertical_alignment="center"):
        text.small(words.source(advice))
        if can_measure_here:
            hint = "Measures these cases on this machine. Those it has measured are not repeated."
            if st.button("Measure here", type="primary" if gap else "secondary", help=hint):
                launch(partial(start_job, advice_request(question)))
                query.drop("card")
                st.rerun()
        if not access.read_only() and can_verify(question):
            hint = "Serves this traffic here with the best few settings, a few minutes for each."
            if st.button("Verify in vLLM", help=hint):
                launch(partial(start_verification, question))
                query.drop("card")
                st.rerun()
        for label, write in (("JSON", advice_json), ("HTML", advice_html)):
            name = f"{file_stem(question.model.name)}-advice.{label.lower()}"
            download(label, partial(write, advice), name)
    ours = [job for job in list_jobs(Store()) if job.suite == question.model.name]
    if ours and ours[0].state != "finished":
        jobs_panel()


def alternatives(advice: Advice) -> None:
    """Choosing one of the settings that have measurements puts it in the form."""
    options = {words.label(each): each for each in words.same_model(advice)}

    def apply() -> None:
        answered = options[st.session_state.pop("advisor_measured")]
        chosen = words.options_of(answered)
        chosen["tp"] = chosen.pop("tensor_parallel")
        kept = ["model", "hub", *(["traffic"] if answered.question.log else [])]
        chosen |= {name: query.get(name) for name in kept}
        query.replace({name: str(value) for name, value in chosen.items() if value})

    if options:
        label = "These settings have measurements for this model"
        st.selectbox(label, list(options), index=None, key="advisor_measured", on_change=apply)
    text.small(words.other_models(advice))


def show(tables: list[advice_tables.Table]) -> None:
    for table in tables:
        text.table(table.cells, table.headings, wide=True)
        text.small(table.key)


def figures(advice: Advice) -> None:
    if advised := [each for each in advice.recommendations if each.best]:
        with st.expander("The figures for each setting and step"):
            for each in advised:
                text.say(verdict.purpose(each), "eyebrow")
                show(advice_tables.figures(each))


def snippet(advice: Advice) -> None:
    won = {str(n): choice for n, choice in enumerate(advice.choices) if choice.backend}
    if not won:
        return
    names = {
        n: f"{advice_tables.choice_name(choice, advice.question.diffusion)}: {choice.backend}"
        for n, choice in won.items()
    }
    choice = won[url.select("Call the winner", "snippet", names, list(names)[-1])]
    text.small(choice.row["note"] or "")
    if script := snippet_for(choice):
        st.code(script, "python")
    else:
        text.small(NO_SNIPPET)


text.page_title("Advisor", "Which attention setting is fastest for your model and traffic?")
form, results = st.columns([2, 7], gap="medium")
try:
    with form, st.container(gap="xsmall"):
        advice = pick_advice(Store())
except InputError as error:
    with results:
        text.notice(str(error), "bad")
    st.stop()
with results, st.container(gap="xsmall"):
    unsaid = caveats.warnings(advice.caveats)
    for recommendation in advice.recommendations if advice.origins else ():
        card(recommendation, unsaid)
        unsaid = []
    text.say(words.about(advice))
    text.notice("\n".join(unsaid), "warn")
    show(advice_tables.trade_offs(advice))
    actions(advice)
    if (schedule := advice.question.plan.schedule) and schedule.traffic.is_logged:
        text.say(f"The requests in {schedule.traffic.name}", "eyebrow")
        chart(traffic_figure(schedule.traffic), "logged lengths", clickable=False)
        text.small(*words.traffic(advice))
    alternatives(advice)
    text.small(*caveats.small_print(advice.caveats))
    figures(advice)
    show(advice_tables.fastest_by_case(advice))
    if schedule and not schedule.traffic.is_logged:
        text.folded(f"What {schedule.traffic.name} traffic is taken to be", *words.traffic(advice))
    if advice.question.engine.takes_any_backend:
        snippet(advice)
