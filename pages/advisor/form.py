"""The Advisor's form: the model, the engine, the traffic and the sizes."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from attncore.advice.advice import Advice, answer
from attncore.advice.engines import ENGINES
from attncore.advice.engines.engine import Engine
from attncore.advice.question import ask, default_engine, engines_for
from attncore.backends.series import Series
from attncore.backends.table import BACKENDS
from attncore.cases.case import parse_field
from attncore.cases.parsers import size
from attncore.errors import InputError, unknown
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
from attncore.traffic.steps import EQUAL_STEPS_PAGE_SIZE
from attncore.traffic.usage import (
    DECODE_BATCHES,
    PAGE_SIZE,
    Usage,
    default_contexts,
    frame_count,
    resolution_of,
    sizes,
    stages_of,
)
from pages.server import access
from pages.widgets import query, uploads, url

_FOLDED_KEYS = ("dtype", "context", "batch", "decode", "page_size", "stage", "backend", "clock")
_OF_ONE_MODEL = ("tp", "resolution", "frames")  # another model starts from its own


@st.cache_resource(max_entries=32, ttl="1h", show_spinner="Fetching the model's config…")
def fetch_model(hub_id: str) -> Model:
    return read_hub_model(hub_id)


@st.cache_resource(max_entries=2, ttl="1h", show_spinner="Reading the log…")
def read_log(content: bytes, filename: str) -> Traffic:
    return parse_traffic(content, filename)


def pick_named(
    label: str, key: str, known: Mapping[str, str], default: str = "", **more: Any
) -> str:
    """Whatever else the URL names is offered too, so that nothing takes its place unnoticed.

    An upload stays on offer, so that it is not lost by a look at a preset or a mix.
    """
    wanted = query.get(key) or default
    uploaded = st.session_state.setdefault(f"uploaded_{key}", {})  # by name: labels must differ
    if name := uploads.name_of(wanted):
        uploaded[name] = wanted
    offered = {reference: name for name, reference in uploaded.items()}
    if wanted and wanted not in known:
        offered.setdefault(wanted, wanted)
    return url.select(label, key, offered | dict(known), default, **more)


def pick_model() -> str:
    """A preset's name, a Hugging Face id, or a reference to an upload."""
    if hub_id := query.get("hub").strip():
        query.drop("model")
    resets = ("hub", *_OF_ONE_MODEL)
    name = pick_named("Model", "model", {name: name for name in PRESETS}, hub_id, resets=resets)
    if not access.read_only():
        with st.container(horizontal=True, vertical_alignment="bottom", gap="xsmall"):
            url.entry("Or a Hugging Face id", "hub", placeholder="OWNER/NAME", resets=_OF_ONE_MODEL)
            about = "A Hugging Face config.json or a captured suite, in place of the preset"
            uploads.upload("config", about, ["json", "toml"], "model", resets)
    return name


def read_model(name: str) -> Model | Captured:
    if name in PRESETS:
        return PRESETS[name]
    if file := uploads.find(name):
        if Path(file.name).suffix.lower() == ".toml":
            return captured.parse(*file)
        return parse_config(*file, Path(file.name).stem)
    if not query.get("hub").strip():
        raise unknown("model", name, PRESETS)
    # Fetching uses this machine's Hugging Face token and disk, which are not a visitor's to use.
    if access.read_only():
        raise InputError(
            f"This dashboard is read-only, so it does not fetch {name} from Hugging Face. "
            "Choose a preset, or ask `attncore advise` on your own machine."
        )
    return fetch_model(name)


def pick_engine(model: Model | Captured) -> Engine:
    """A model opens on its usual engine, which has a setting to paste."""
    titles = {name: ENGINES[name].title for name in engines_for(model)}
    default = default_engine(model) if isinstance(model, Captured) else None
    return ENGINES[url.select("Engine", "engine", titles, default)]


def pick_traffic() -> str:
    """A mix's name, a reference to an uploaded log, or `auto`."""
    usual = "the sizes below" if query.get("context") else "default: chat"
    with st.container(horizontal=True, vertical_alignment="bottom", gap="xsmall"):
        name = pick_named("Traffic", "traffic", {"auto": usual} | {name: name for name in MIXES})
        uploads.upload("log", "A log of requests, with their lengths", LOG_SUFFIXES, "traffic")
    return name


def read_traffic(name: str) -> Traffic | None:
    if log := uploads.find(name):
        return read_log(*log)
    if name not in ("auto", *MIXES):
        raise unknown("traffic", name, MIXES)
    return MIXES.get(name)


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
    traffic = pick_traffic() if paged else "auto"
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
            usual = str(PAGE_SIZE)
            usual += "" if serves or model.uses_mla else f"; {EQUAL_STEPS_PAGE_SIZE} in the table"
            page = url.entry("Page size", "page_size", placeholder=usual)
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
        read_traffic(traffic),
        resolution=resolution_of(resolution),
        frames=frame_count(frames),
    )


def pick_advice(store: Store) -> Advice:
    usual = st.container(gap="xsmall")
    in_use = any(key in query.parameters() for key in _FOLDED_KEYS)
    more = st.expander("Sizes and backends", expanded=in_use).container(gap="xsmall")
    with usual:
        problem = None
        try:
            model = read_model(pick_model())
        except InputError as error:  # any preset serves to draw the other settings
            model, problem = next(iter(PRESETS.values())), error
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
    if query.get("card") or len(advice.cards) > 1:
        with usual:
            card = pick_named(
                "Card", "card", {name: name for name in advice.cards}, advice.card or ""
            )
        advice = advice if card == advice.card else answer(advice.question, store, card)
    return advice


def listed(counts: tuple[int, ...]) -> str:
    return ", ".join(map(size, counts))
