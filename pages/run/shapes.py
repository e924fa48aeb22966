"""The ways to say which shapes to run. Each gives a suite, or None while it lacks input."""

from typing import Any

import pandas as pd
import streamlit as st

from attncore.advice.engines.pytorch import BASELINE, usual_backends
from attncore.cases.build import given_fields
from attncore.cases.case import SUITE_FIELDS
from attncore.cases.parsers import DTYPE_NAMES, PHASES, integer, size
from attncore.cases.ranges import parse_values
from attncore.cases.suite import Suite, built_in_suites, load_suite, parse_suite
from attncore.cases.sweep import Sweep
from attncore.cases.workloads import WORKLOADS
from attncore.models.presets import PRESETS
from attncore.report.text.caveats import sentences
from attncore.report.text.fields import PHASE_NAMES
from attncore.tables.reading import TABLE_SUFFIXES
from attncore.traffic.steps import cases_of, equal_steps
from attncore.traffic.usage import Deployment, Usage, default_contexts, stages_of
from pages.widgets import query, text, uploads, url

_RANGES = "Fields take lists (1k, 4k), doublings (512..16k) and steps (2k..8k+2k)."
_REQUESTS = "Requests are in vLLM's notation: 63q1s1k is 63 requests with 1 query and 1k keys."
_LAYER = {"heads": "32/8", "head_dim": "128"}
_PREFILL = {"seq_len": "1k..8k", "batch": "1", **_LAYER, "causal": "yes"}
_TILES = {"canvas": "12x48x80", "tile": "6x8x8", "tile_window": "2x3x3, 2x6x1"}
_ON_GPU = {
    "dense": _PREFILL,
    "varlen": _PREFILL | {"seq_len": "1k..4k", "batch": "8", "min_len": "64"},
    "decode": {"kv_len": "1k..8k", "batch": "1, 16", **_LAYER, "page_size": "16"},
    "paged": {"requests": "32q4s4k, q2ks8k_63q1s1k", **_LAYER, "page_size": "16"},
    "video": _TILES | _LAYER | {"heads": "24"},
}
_ON_CPU = {
    "seq_len": "128..512",
    "kv_len": "256..1k",
    "heads": "4/2",
    "head_dim": "64",
    "min_len": "16",
    "requests": "4q4s256, q64s256_7q1s128",
    "canvas": "2x16x16",
    "tile": "2x4x4",
    "tile_window": "1x1x3, 1x3x3",
}
_DERIVED = {"decode": ["seq_len", "phase"], "paged": ["phase"], "video": ["seq_len", "kv_len"]}


def built_in(on_cpu: bool) -> Suite:
    suite = load_suite(url.select("Suite", "suite", built_in_suites(), "quick"))
    text.small(suite.description)
    return suite


def sweep(on_cpu: bool) -> Suite:
    first, second, third = st.columns(3, gap="xsmall")
    with first:
        workload = url.select("Workload", "workload", list(WORKLOADS))
    with second:
        dtype = url.select("Data type", "dtype", DTYPE_NAMES, "fp32" if on_cpu else "fp16")
    given: dict[str, Any] = {"workload": workload, "dtype": dtype}
    if not WORKLOADS[workload].paged:
        with third:
            phases = {phase: PHASE_NAMES[phase] for phase in PHASES} | {
                "fwd,bwd": "forward, and backward",
                ",".join(PHASES): "all three",
            }
            given["phase"] = url.select("Pass", "phase", phases).split(",")
    usual = {f: _ON_CPU.get(f, v) if on_cpu else v for f, v in _ON_GPU[workload].items()}
    rare = [
        name
        for name, field in SUITE_FIELDS.items()
        if name not in (*given, *usual, *_DERIVED.get(workload, ())) and workload in field.workloads
    ]
    typed = _entries(workload, usual)
    with st.expander("More fields"):
        typed |= _entries(workload, dict.fromkeys(rare, ""))
    text.small(_RANGES, _REQUESTS if "requests" in usual else "")
    given |= {field: parse_values(field, value) for field, value in typed.items() if value.strip()}
    return Suite(workload, (Sweep(given),))


def table(on_cpu: bool) -> Suite:
    columns = ["batch", "seq_len", "heads_q", "heads_kv", "head_dim", "causal", "dtype"]
    if on_cpu:
        rows = [["1", length, "4", "2", "64", "yes", "fp32"] for length in ("256", "512")]
    else:
        rows = [["1", length, "32", "8", "128", "yes", "fp16"] for length in ("2k", "8k")]
    example = pd.DataFrame(rows, columns=columns).assign(phase="fwd", workload="dense", kv_len="")
    # The editor holds its changes only while it is shown, so it comes back on its last contents.
    if "shapes" not in st.session_state:
        st.session_state["shapes_start"] = st.session_state.get("shapes_last", example)
    text.small("A row is one case.")  # this line also gives the editor's toolbar its room
    edited = st.data_editor(
        st.session_state["shapes_start"],
        num_rows="dynamic",
        hide_index=True,
        key="shapes",
        column_config={name: {"width": 38 + 7 * len(name)} for name in example.columns},
    )
    st.session_state["shapes_last"] = edited.reset_index(drop=True)
    text.small("Rows can be pasted from a spreadsheet.")
    return parse_suite(edited.to_csv(index=False).encode(), "shapes.csv")


def upload(on_cpu: bool) -> Suite | None:
    with st.container(horizontal=True, vertical_alignment="center"):
        about = "A table of shapes, one to a row, or a suite file"
        uploads.upload("Upload a file", about, [*TABLE_SUFFIXES, ".toml"], "file")
        if file := uploads.find(query.get("file")):
            text.say(file.name)
            return parse_suite(*file)
    text.small("Columns such as batch, seq_len, heads_q, heads_kv, head_dim, causal and dtype.")
    return None


def model(on_cpu: bool) -> Suite:
    with st.container(horizontal=True, gap="xsmall"):
        preset = PRESETS[url.select("Model", "model", list(PRESETS), "llama-3.1-8b", resets=["tp"])]
        degree = url.entry("Tensor parallel (GPUs)", "tp", str(preset.usual_tensor_parallel))
        stage = url.select("Stage", "stage", stages_of(preset), "prefill")
    usual = ", ".join(map(size, default_contexts(preset)))
    with st.container(horizontal=True, gap="xsmall"):
        contexts = url.entry("Context (tokens)", "context", placeholder=usual)
        batches = url.entry("Batch (requests)", "batch", "1")
    usage = Usage(
        integer(degree),
        contexts=tuple(parse_values("seq_len", contexts)),
        batches=tuple(parse_values("batch", batches)),
        stages=(stage,),
    )
    cases = cases_of(equal_steps(Deployment(preset, usage)))
    heads = dict.fromkeys(f"{c.heads_q}/{c.heads_kv} heads of size {c.head_dim}" for c in cases)
    text.small(f"On each GPU: {' and '.join(heads)}.", *sentences(preset.caveats))
    sweeps = tuple(Sweep(given_fields(case)) for case in cases)
    return Suite(preset.name, sweeps, tuple(usual_backends(cases)), BASELINE)


def _entries(workload: str, defaults: dict[str, str]) -> dict[str, str]:
    typed = {}
    with st.container(horizontal=True, gap="xsmall"):
        for field, default in defaults.items():
            title = SUITE_FIELDS[field].title
            label = title[0].upper() + title[1:]
            typed[field] = url.entry(label, f"{workload}.{field}", default, width=164)
    return typed


SOURCES = {"suite": built_in, "sweep": sweep, "table": table, "file": upload, "model": model}
SOURCES_HELP = (
    "**Suite**: a ready-made set of shapes. **Sweep**: every combination of the values that you "
    "type. **Table**: one shape to a row. **File**: your table or suite file. **Model**: the "
    "attention layers of a known model."
)
