"""The Advisor page: from a model to the setting that was measured to be fastest for it."""

import json
from pathlib import Path

import streamlit as st

from attncore.advice import captured
from attncore.advice import text as words
from attncore.advice.advise import Advice, answer
from attncore.advice.captured import Captured
from attncore.advice.config import parse_config
from attncore.advice.engines import ENGINES
from attncore.advice.export import Data, to_data
from attncore.advice.hub import read_hub_model
from attncore.advice.measured import advice_elsewhere, measured_presets
from attncore.advice.model import Model
from attncore.advice.presets import PRESETS
from attncore.advice.question import ask, engines_for
from attncore.advice.steps import (
    DECODE_BATCHES,
    Usage,
    default_contexts,
    default_page_size,
    is_kernel,
    sizes,
    stages_of,
)
from attncore.advice.traffic import MIXES, parse_traffic
from attncore.advice.verdict import stage_name
from attncore.backends.table import BACKENDS
from attncore.cases.case import parse_field
from attncore.cases.parsers import size
from attncore.cases.tables import TABLE_SUFFIXES
from attncore.errors import InputError
from attncore.jobs.background import list_jobs, start_job
from attncore.jobs.request import Request
from attncore.store.runs import Run, Store, file_stem
from pages.shared import access, text, url
from pages.shared.jobs import jobs_panel


@st.cache_resource(max_entries=32, ttl="1h", show_spinner="Fetching the model's config…")
def fetch_model(hub_id: str) -> Model:
    return read_hub_model(hub_id)


def pick_model() -> tuple[Model | Captured, InputError | None]:
    """For a model that cannot be read: the preset, to draw the other settings, and the error."""
    with st.container(horizontal=True, vertical_alignment="bottom"):
        choice = st.container()
        with st.popover("config.json", icon=":material/upload:"):
            about = "A Hugging Face config or a captured suite, in place of the preset"
            file = st.file_uploader(about, ["json", "toml"])
    # Fetching uses this machine's Hugging Face token and disk, which are not a visitor's to use.
    hub_id = ""
    if not access.read_only():
        about = "Or a Hugging Face id"
        hub_id = url.entry(about, "hub", placeholder="OWNER/NAME", disabled=bool(file)).strip()
    with choice:
        name = url.select("Model", "model", list(PRESETS), disabled=bool(file or hub_id))
    preset = PRESETS[name]
    try:
        if not file:
            return fetch_model(hub_id) if hub_id else preset, None
        if Path(file.name).suffix.lower() == ".toml":
            return captured.parse(file.getvalue(), file.name), None
        return parse_config(file.getvalue(), file.name, Path(file.name).stem), None
    except InputError as error:
        return preset, error


def pick_engine(model: Model | Captured) -> str | None:
    names = {"any": "None: compare kernels"} | {n: ENGINES[n].title for n in engines_for(model)}
    # The page opens on a setting to paste. A link that names no engine still compares kernels.
    if not st.query_params:
        url.pin("engine", engines_for(model)[:1])
    default = engines_for(model)[0] if "engine" in st.query_params else "any"
    engine = url.select("Engine", "engine", names, default)
    return None if engine == "any" else engine


def pick_usage(model: Model, engine: str | None) -> Usage:
    """Every setting is drawn before any is parsed, so that a mistake hides none of them."""
    serves = bool(engine and ENGINES[engine].serves)
    paged = model.causal and (serves or not engine)
    mix, table = "auto", None
    if paged:
        with st.container(horizontal=True, vertical_alignment="bottom"):
            choice = st.container()
            with st.popover("CSV", icon=":material/upload:"):
                about = "Prompt and output lengths, one request a row"
                key = f"advisor_table_{st.session_state.get('advisor_resets', 0)}"
                table = st.file_uploader(about, TABLE_SUFFIXES, key=key)
        with choice:
            mixes = {"auto": "chat, or the sizes below"} | {name: name for name in MIXES}
            mix = url.select("Traffic", "traffic", mixes, disabled=bool(table))
    degrees = [str(n) for n in model.tensor_parallel_degrees]
    left, right = st.columns(2, gap="xsmall")
    with left:
        degree = int(url.select("Tensor parallel", "tp", degrees))
        usual = "the traffic's" if serves else listed(default_contexts(model))
        contexts = url.entry(
            "Tokens" if model.diffusion else "Contexts", "context", placeholder=usual
        )
        batches = url.entry("Batches", "batch", placeholder="the traffic's" if serves else "1")
    page, decode, kv_dtype = "", "", None
    with right:
        dtype = url.select("Dtype", "dtype", ("bf16", "fp16", "fp32"), model.dtype)
        if paged:
            page = url.entry("Page size", "page_size", placeholder=str(default_page_size(model)))
        if model.causal:
            usual = "as batches" if batches or serves else listed(DECODE_BATCHES)
            decode = url.entry("Decode batches", "decode", placeholder=usual)
    if paged:
        caches = {"auto": "as the dtype", "fp8": "FP8"}
        kv_dtype = url.select("KV cache", "kv_dtype", caches, model.kv_dtype)
    stages = {s: stage_name(s, model.diffusion) for s in stages_of(model)[1 if serves else 0 :]}
    usual = "denoising" if engine and model.diffusion else "all"
    chosen = url.several("Stages", "stage", stages, placeholder=usual)
    return Usage(
        degree,
        dtype,
        parse_field("page_size", page) if page else None,
        sizes("context", [contexts]),
        sizes("batch", [batches]),
        sizes("batch", [decode]),
        tuple(chosen),
        kv_dtype,
        engine,
        parse_traffic(table.getvalue(), table.name) if table else MIXES.get(mix),
    )


def pick_advice(runs: list[Run]) -> tuple[Advice, str]:
    model, problem = pick_model()
    engine = pick_engine(model)
    usage = Usage(engine=engine)
    try:
        usage = pick_usage(model, engine) if isinstance(model, Model) else usage
    except InputError as error:
        problem = problem or error
    kernels = sorted({name for run in runs for name in run.backends if is_kernel(name)})
    allowed = url.several("Allowed backends", "backend", [*BACKENDS, *kernels], placeholder="any")
    clocks = {"device": "Device time", "call": "Eager call time"}
    clock = url.switch("Rank each case by", "clock", clocks)
    if problem:
        raise problem
    advice = answer(ask(model, usage, allowed), runs)
    if len(advice.cards) > 1:
        card = url.select("Card", "card", advice.cards, advice.card)
        advice = advice if card == advice.card else answer(advice.question, runs, card)
    return advice, clock


def listed(counts: tuple[int, ...]) -> str:
    return ", ".join(map(size, counts))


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
                request = Request(advice.question.suite())
                st.session_state["advisor_job"] = start_job(request, access.writable_store()).id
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
    ours = [job for job in list_jobs(Store()) if job.id == st.session_state.get("advisor_job")]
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


def settings_to_paste(advice: Advice, data: Data) -> None:
    for pick in data["recommendations"]:
        with st.container(border=True, gap="xsmall"):
            text.say(words.purpose(advice, pick), "eyebrow")
            text.say(pick["headline"], "finding")
            if pick["setting"] and not pick["keep_default"]:
                st.code(pick["setting"], None, wrap_lines=True)
            text.say(pick["summary"])


def comparisons(advice: Advice, data: Data) -> None:
    for pick in (pick for pick in data["recommendations"] if pick["measured_steps"]):
        text.say(words.purpose(advice, pick), "eyebrow")
        show(words.settings_table(advice, pick))
        text.small(*words.left_out(pick))
        if pick["steps"] > 1:
            show(words.steps_table(pick))


def backends(data: Data) -> None:
    picks = data["recommendations"]
    for pick, column in zip(picks, st.columns(len(picks), gap="xsmall"), strict=True):
        with column.container(border=True, gap=None, height="stretch"):
            text.say(pick["purpose"], "eyebrow")
            text.say(pick["headline"], "finding")
            text.small(pick["summary"])
    text.small("For a setting to paste, choose an engine.")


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
    if data["engine"] and advice.results:
        settings_to_paste(advice, data)
    text.say(words.about(advice), "" if data["engine"] and advice.results else "finding")
    text.notice("\n".join(f"Note: {note}." for note in data["notes"]), "warn")
    actions(advice, data)
    measured_settings(data)
    if not data["measured_settings"]:
        text.small(words.other_models(measured_presets(advice, runs)))
    if data["engine"]:
        comparisons(advice, data)
    elif advice.results:
        backends(data)
    show(words.rows_table(advice, data))
    if traffic := data["traffic"]:
        if not data["engine"]:
            show(words.steps_table(data["recommendations"][0]))
        text.small(f"Traffic: {traffic['name']}. {' '.join(traffic['assumptions'])}")
    text.small(*data["cautions"])
    if not data["engine"]:
        snippet(data)
