"""The Run page: choose shapes and backends, see what it will take, and start a job."""

from dataclasses import replace

import streamlit as st

from attncore.backends.choice import folder_kernels
from attncore.backends.table import BACKENDS
from attncore.cases.suite import Suite
from attncore.errors import InputError
from attncore.jobs.background import start_job
from attncore.jobs.estimate import plan_seconds
from attncore.jobs.launch import make_plan
from attncore.jobs.probe import Machine, probe_machine
from attncore.jobs.request import Request
from attncore.jobs.supervisor import Supervisor
from attncore.report.units import count, roughly
from attncore.selection import default_backends
from attncore.store.runs import file_stem
from pages.shared import access, shapes, text, url
from pages.shared.jobs import jobs_panel


def local_device() -> tuple[str, Machine]:
    with st.spinner("Finding out what this machine can run…"):
        machine = probe_machine()
    device = "auto"
    if len(machine.devices) > 1:
        devices = {key: f"{key}: {name}" for key, name in machine.devices.items()}
        device = url.select("Device", "device", devices, "cuda:0")
        machine = probe_machine(device)
    elif machine.device_type == "cpu":
        text.notice(f"{machine.why_no_gpu} Runs use the CPU, and say nothing about a GPU.", "warn")
    return device, machine


def form() -> None:
    access.writable_store()
    ray = st.query_params.get("ray", "").strip() or None
    # What a cluster can run is found out by the job, so that the page never waits for one.
    device, machine = ("auto", None) if ray else local_device()
    sources = {name: name.capitalize() for name in shapes.SOURCES}
    source = url.switch("Shapes", "shapes", sources, label_visibility="collapsed", width="stretch")
    if suite := shapes.SOURCES[source](machine is not None and machine.device_type == "cpu"):
        suite, kernels = with_backends(suite, machine)
        with st.container(horizontal=True, vertical_alignment="bottom"):
            if suite.backends:
                baseline = url.select("Baseline", "baseline", suite.backends, suite.baseline)
                suite = replace(suite, baseline=baseline)
            label = url.entry("Label", "label", placeholder="such as v2")
            force = url.toggle("Ignore cache", "force")
        request = Request(suite, kernels=kernels, label=label, device=device, force=force, ray=ray)
        # "Ignore cache" starts afresh. A stopped job has a Resume button of its own.
        launch(replace(request, resume=False) if force else request)
    if machine:
        unavailable(machine)


def with_backends(suite: Suite, machine: Machine | None) -> tuple[Suite, tuple[str, ...]]:
    if not suite.uses_its_list:
        text.small("Each case runs on the backends that the suite names for it.")
        return replace(suite, backends=()), ()
    cases = suite.cases(machine.device_type if machine else "cuda")
    ready = [name for name in BACKENDS if not machine or machine.backends[name].ready]
    fitting = [name for name in default_backends(cases) if name in ready]
    named = [name for name in suite.backends if name.partition(":")[0] in ready]
    own = {kernel.name: str(kernel.kernel) for kernel in folder_kernels()}
    usual = named or [n for n in default_backends(cases, slow_to_compile=False) if n in ready]
    options = list(dict.fromkeys([*named, *fitting, *own]))
    chosen = url.several("Backends", "backend", options, usual, wrap=True)
    backends = tuple(name for name in chosen if name not in own)
    if not backends:
        raise InputError("Choose at least one built-in backend.")
    return replace(suite, backends=backends), tuple(own[name] for name in chosen if name in own)


def forecast(request: Request) -> str:
    if request.ray:
        return f"{count(len(request.suite.cases('cuda')), 'case')}, on Ray at {request.ray}"
    with Supervisor(request.device) as supervisor:
        plan = make_plan(request, access.writable_store(), supervisor)
    wait = f"about {roughly(plan_seconds(plan))}" if plan.to_measure else "nothing to measure"
    counts = f"{count(len(plan.tasks), 'case')}, {count(plan.results, 'result')}"
    return f"{counts}, {plan.cached_results:,} cached: {wait}"


def launch(request: Request) -> None:
    expected = forecast(request)
    with st.container(horizontal=True, vertical_alignment="center"):
        started = st.button("Start", type="primary", icon=":material/play_arrow:")
        text.say(expected)
        st.download_button(
            "Suite file",
            request.suite.to_toml(),
            f"{file_stem(request.suite.name)}.toml",
            on_click="ignore",
            icon=":material/download:",
            help="For `attncore run FILE.toml`.",
        )
    if started:
        start_job(request, access.writable_store())
        st.rerun()


def unavailable(machine: Machine) -> None:
    missing = {name: state.reason for name, state in machine.backends.items() if not state.ready}
    if missing:
        with st.expander(f"{count(len(missing), 'backend')} cannot run here"):
            text.table(missing.items(), swatch=True)
            st.page_link("backends.py", label="How to install them")


left, right = st.columns(
    [3, 1] if st.query_params.get("shapes") == "table" else [9, 10], gap="medium"
)
with right:
    jobs_panel()
with left, st.container(gap="xsmall"):
    try:
        form()
    except InputError as error:
        text.notice(str(error), "info" if access.read_only() else "bad")
    if not access.read_only():
        hint = "Spreads the cases over a cluster's GPUs. `local` uses all of this machine's."
        url.entry("Ray address", "ray", placeholder="none, local or ray://HOST:10001", help=hint)
