"""The Advisor's form: the model, the engine, the traffic and the sizes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import streamlit as st
from streamlit.delta_generator import DeltaGenerator
from streamlit.runtime.uploaded_file_manager import UploadedFile

from attncore.advice.advice import Advice, answer
from attncore.advice.engines import ENGINES
from attncore.advice.engines.engine import Engine
from attncore.advice.question import ask, default_engine, engines_for
from attncore.backends.series import Series
from attncore.backends.table import BACKENDS
from attncore.cases.case import parse_field
from attncore.cases.parsers import size
from attncore.errors import InputError
from attncore.models import captured
from attncore.models.captured import Captured
from attncore.models.config import parse_config
from attncore.models.hub import read_hub_model
from attncore.models.model import Model
from attncore.models.presets import PRESETS
from attncore.report.text.recommendation import stage_name
from attncore.store.runs import Store
from attncore.traffic.log_files import LOG_SUFFIXES
from attncore.traffic.logs import parse_traffic
from attncore.traffic.mixes import MIXES, Traffic
from attncore.traffic.usage import (
    DECODE_BATCHES,
    Usage,
    default_contexts,
    default_page_size,
    frame_count,
    resolution_of,
    sizes,
    stages_of,
)
from pages.server import access
from pages.widgets import query, url

_FOLDED_KEYS = ("dtype", "context", "batch", "decode", "page_size", "stage", "backend", "clock")


@st.cache_resource(max_entries=32, ttl="1h", show_spinner="Fetching the model's config…")
def fetch_model(hub_id: str) -> Model:
    return read_hub_model(hub_id)


@st.cache_resource(max_entries=2, ttl="1h", show_spinner="Reading the log…")
def read_log(content: bytes, filename: str) -> Traffic:
    return parse_traffic(content, filename)


def _upload(label: str, about: str, suffixes: Sequence[str], key: str) -> UploadedFile | None:
    """A read-only server refuses every upload, so none is offered."""
    if access.read_only():
        return None
    with st.popover(label, icon=":material/upload:"):
        return st.file_uploader(about, suffixes, key=key)


def pick_model() -> tuple[Model | Captured, InputError | None]:
    """For a model that cannot be read: the preset, to draw the other settings, and the error."""
    choice, hub_id = st.container(), ""
    with st.container(horizontal=True, vertical_alignment="bottom", gap="xsmall"):
        other = st.container()
        about = "A Hugging Face config.json or a captured suite, in place of the preset"
        file = _upload("config", about, ["json", "toml"], "advisor_config")
    # Fetching uses this machine's Hugging Face token and disk, which are not a visitor's to use.
    if not access.read_only():
        with other:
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


def pick_engine(model: Model | Captured) -> Engine:
    """A model opens on its usual engine, which has a setting to paste."""
    titles = {name: ENGINES[name].title for name in engines_for(model)}
    default = default_engine(model) if isinstance(model, Captured) else None
    return ENGINES[url.select("Engine", "engine", titles, default)]


def pick_traffic() -> tuple[str, UploadedFile | None]:
    with st.container(horizontal=True, vertical_alignment="bottom", gap="xsmall"):
        choice = st.container()
        key = f"advisor_table_{st.session_state.get('advisor_resets', 0)}"
        table = _upload("log", "A log of requests, with their lengths", LOG_SUFFIXES, key)
    if table:
        choice.selectbox("Traffic", [table.name], disabled=True)
        return "auto", table
    with choice:
        usual = "the sizes below" if query.get("context") else "default: chat"
        mixes = {"auto": usual} | {name: name for name in MIXES}
        return url.select("Traffic", "traffic", mixes), None


def pick_sample(model: Model) -> tuple[str, str]:
    """The resolution and the frames as typed, for a model whose tokens follow from them."""
    if not model.patching:
        return "", ""
    usual, frames = model.sample, ""
    with st.container(horizontal=True, gap="xsmall"):
        hint = "x".join(map(str, usual.resolution)) if usual else "WIDTHxHEIGHT"
        resolution = url.entry("Resolution", "resolution", placeholder=hint)
        if model.patching.frames:
            frames = url.entry("Frames", "frames", placeholder=str(usual.frames) if usual else "")
    return resolution.strip(), frames.strip()


def pick_usage(model: Model, engine: Engine, more: DeltaGenerator) -> Usage:
    """Every setting is drawn before any is parsed, so that a mistake hides none of them."""
    serves = engine.serves
    paged = model.causal and (serves or engine.takes_any_backend)
    mix, table = pick_traffic() if paged else ("auto", None)
    degrees = [str(n) for n in model.tensor_parallel_degrees]
    usual_degree = str(model.usual_tensor_parallel)
    page, decode, kv_dtype = "", "", None
    with st.container(horizontal=True, gap="xsmall"):
        degree = int(url.select("Tensor parallel", "tp", degrees, usual_degree))
        if paged:
            caches = {"auto": "as dtype", "fp8": "FP8"}
            kv_dtype = url.select("KV cache", "kv_dtype", caches, model.kv_dtype)
    resolution, frames = pick_sample(model)
    with more:
        dtype = url.select("Dtype", "dtype", ("bf16", "fp16", "fp32"), model.dtype)
        usual = "the traffic's" if serves else listed(default_contexts(model))
        usual = "from the size above" if resolution or frames else usual
        contexts = url.entry(
            "Tokens" if model.diffusion else "Contexts", "context", placeholder=usual
        )
        batches = url.entry("Batches", "batch", placeholder="the traffic's" if serves else "1")
        if model.causal:
            usual = "as batches" if batches or serves else listed(DECODE_BATCHES)
            decode = url.entry("Decode batches", "decode", placeholder=usual)
        if paged:
            page = url.entry("Page size", "page_size", placeholder=str(default_page_size(model)))
        stages = stages_of(model)[1 if serves else 0 :]
        names = {stage: stage_name(stage, model.diffusion) for stage in stages}
        usual = "denoising" if engine.name == "diffusers" else "all"
        chosen = url.several("Stages", "stage", names, placeholder=usual)
    return Usage(
        degree,
        dtype,
        parse_field("page_size", page) if page else None,
        sizes("context", [contexts]),
        sizes("batch", [batches]),
        sizes("batch", [decode]),
        tuple(chosen),
        kv_dtype,
        read_log(table.getvalue(), table.name) if table else MIXES.get(mix),
        resolution=resolution_of(resolution),
        frames=frame_count(frames),
    )


def pick_advice(store: Store) -> Advice:
    usual = st.container(gap="xsmall")
    in_use = any(key in query.parameters() for key in _FOLDED_KEYS)
    more = st.expander("Sizes and backends", expanded=in_use).container(gap="xsmall")
    with usual:
        model, problem = pick_model()
        engine = pick_engine(model)
        usage = Usage()
        try:
            usage = pick_usage(model, engine, more) if isinstance(model, Model) else usage
        except InputError as error:
            problem = problem or error
    with more:
        runs = store.list().runs
        kernels = sorted(
            {name for run in runs for name in run.backends if Series.parse(name).is_kernel}
        )
        backends = [*BACKENDS, *kernels]
        allowed = url.several("Allowed backends", "backend", backends, placeholder="any")
        clock = url.switch("Rank by", "clock", {"device": "Device", "call": "Eager call"})
    if problem:
        raise problem
    advice = answer(ask(model, engine.name, replace(usage, eager=clock == "call"), allowed), store)
    if len(advice.cards) > 1:
        with usual:
            card = url.select("Card", "card", advice.cards, advice.card)
        advice = advice if card == advice.card else answer(advice.question, store, card)
    return advice


def listed(counts: tuple[int, ...]) -> str:
    return ", ".join(map(size, counts))
