"""The Advisor page: from a model to the backends that were measured to be fastest for it."""

import json

import streamlit as st

from attncore.advice import text as words
from attncore.advice.advise import Advice, advise
from attncore.advice.config import parse_config
from attncore.advice.export import Data, to_data
from attncore.advice.model import Model
from attncore.advice.presets import PRESETS
from attncore.advice.steps import (
    DECODE_BATCHES,
    Usage,
    default_contexts,
    is_kernel,
    sizes,
    stages_of,
    suite_for,
)
from attncore.backends.table import BACKENDS
from attncore.cases.case import parse_field
from attncore.cases.parsers import size
from attncore.errors import InputError
from attncore.jobs.background import list_jobs, start_job
from attncore.jobs.request import Request
from attncore.store.runs import Run, Store, file_stem
from pages.shared import access, text, url
from pages.shared.jobs import jobs_panel


def pick_model() -> tuple[Model, InputError | None]:
    """For a config that cannot be read: the preset, to draw the other settings, and the error."""
    with st.container(horizontal=True, vertical_alignment="bottom"):
        choice = st.container()
        with st.popover("config.json", icon=":material/upload:"):
            file = st.file_uploader("A Hugging Face config, in place of the preset", ["json"])
    with choice:
        preset = PRESETS[url.select("Model", "model", list(PRESETS), disabled=bool(file))]
    try:
        return (parse_config(file.getvalue(), file.name) if file else preset), None
    except InputError as error:
        return preset, error


def pick_advice(runs: list[Run]) -> tuple[Advice, str]:
    """Every setting is drawn before any is parsed, so that a mistake hides none of them."""
    model, problem = pick_model()
    degrees, stages = [str(n) for n in model.tensor_parallel_degrees], stages_of(model)
    left, right = st.columns(2, gap="xsmall")
    with left:
        degree = int(url.select("Tensor parallel", "tp", degrees))
        contexts = url.entry("Contexts", "context", placeholder=listed(default_contexts(model)))
        batches = url.entry("Batches", "batch", placeholder="1")
    with right:
        dtype = url.select("Dtype", "dtype", ("bf16", "fp16", "fp32"), model.dtype)
        off = "decode" not in stages
        page = url.entry("Page size", "page_size", placeholder=str(Usage.page_size), disabled=off)
        usual = "as batches" if batches else listed(DECODE_BATCHES)
        decode = url.entry("Decode batches", "decode", placeholder=usual, disabled=off)
    chosen = url.several("Stages", "stage", stages, placeholder="all")
    kernels = sorted({name for run in runs for name in run.backends if is_kernel(name)})
    allowed = url.several("Allowed backends", "backend", [*BACKENDS, *kernels], placeholder="any")
    clocks = {"device": "Device time", "call": "Eager call time"}
    clock = url.switch("Rank each case by", "clock", clocks)
    if problem:
        raise problem
    page, decode = ("", "") if off else (page, decode)
    usage = Usage(
        degree,
        dtype,
        parse_field("page_size", page or Usage.page_size),
        sizes("context", [contexts]),
        sizes("batch", [batches]),
        sizes("batch", [decode]),
        tuple(chosen),
    )
    advice = advise(model, usage, runs, allowed)
    if len(advice.cards) > 1 and (card := url.select("Card", "card", advice.cards)) != advice.card:
        advice = advise(model, usage, runs, allowed, card)
    return advice, clock


def listed(counts: tuple[int, ...]) -> str:
    return ", ".join(map(size, counts))


def actions(advice: Advice, data: Data) -> None:
    gap = words.gap(advice)
    with st.container(horizontal=True, vertical_alignment="center"):
        if gap:
            text.notice(gap, "warn")
        else:
            text.small(words.source(advice, data["clock"]))
        if not access.read_only():
            hint = "Measures these cases on this machine. Those it has measured are not repeated."
            if st.button("Measure here", type="primary" if gap else "secondary", help=hint):
                suite = suite_for(advice.model, advice.steps, advice.allowed)
                st.session_state["advisor_job"] = start_job(
                    Request(suite), access.writable_store()
                ).id
                st.query_params.pop("card", None)
                st.rerun()
        st.download_button(
            "JSON",
            json.dumps(data, indent=2),
            f"{file_stem(advice.model.name)}-choices.json",
            "application/json",
            on_click="ignore",
            icon=":material/download:",
        )
    if gap and advice.results:
        text.small(words.source(advice, data["clock"]))
    ours = [job for job in list_jobs(Store()) if job.id == st.session_state.get("advisor_job")]
    if ours and ours[0].state != "finished":
        jobs_panel()


def recommendations(data: Data) -> None:
    picks = data["recommendations"]
    for pick, column in zip(picks, st.columns(len(picks), gap="xsmall"), strict=True):
        with column.container(border=True, gap=None, height="stretch"):
            text.say(pick["purpose"], "eyebrow")
            text.say(pick["backend"] or "No recommendation", "finding")
            text.small(words.recommendation(pick))


def snippet(data: Data) -> None:
    scripts = {str(n): choice for n, choice in enumerate(data["choices"]) if choice["snippet"]}
    if scripts:
        names = {n: f"{words.place(choice)}: {choice['backend']}" for n, choice in scripts.items()}
        choice = scripts[url.select("Call the winner", "snippet", names, list(names)[-1])]
        text.small(choice["note"] or "")
        st.code(choice["snippet"], "python")


settings, results = st.columns([2, 7], gap="medium")
try:
    with settings, st.container(gap="xsmall"):
        advice, clock = pick_advice(Store().list().runs)
except InputError as error:
    with results:
        text.notice(str(error), "bad")
    st.stop()
with results, st.container(gap="xsmall"):
    data = to_data(advice, clock)
    text.say(words.about(advice), "finding")
    text.notice("\n".join(f"Note: {note}." for note in data["notes"]), "warn")
    actions(advice, data)
    if advice.results:
        recommendations(data)
    text.table(map(words.cells, data["choices"]), words.HEADINGS)
    if advice.results:
        text.small(words.KEY, *words.cautions(advice, data))
        snippet(data)
