"""The Run page: choose shapes and backends, see what will be measured, and start a job."""

import shlex
from functools import partial

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from attncore.analysis.caveats.device import CPU_TIMES
from attncore.errors import InputError
from attncore.jobs.background import active_job_for, list_jobs, nothing_can_run, start_job
from attncore.jobs.estimate import plan_seconds
from attncore.jobs.plan import Plan
from attncore.jobs.preview import plan_for_any_gpu, plan_for_this_machine
from attncore.jobs.probe import Machine, probe_machine
from attncore.jobs.request import Request
from attncore.jobs.reuse import saved_already
from attncore.report.text.caveats import sentence
from attncore.report.units import count, expected_wait
from attncore.store.runs import Store, file_stem
from pages.run import backend_choice, functions, shapes
from pages.run.preview import preview
from pages.server import access
from pages.widgets import data, query, text, url
from pages.widgets.downloads import download
from pages.widgets.jobs import jobs_panel, launch


def look_at_machine(options: DeltaGenerator) -> tuple[str, Machine | None, str]:
    """The device to use, its machine, and why nothing can be measured if there is none."""
    try:
        with st.spinner("Finding out what this machine can run…"):
            machine = probe_machine()
            if len(machine.devices) == 1:
                return "auto", machine, ""
            with options:
                devices = {key: f"{key}: {name}" for key, name in machine.devices.items()}
                device = url.select("Device", "device", devices, "cuda:0")
            return device, probe_machine(device), ""
    except InputError as error:
        return "auto", None, str(error)


def form(device: str, machine: Machine | None, force: bool, ray: str | None) -> Request | None:
    sources = {name: name.capitalize() for name in shapes.SOURCES}
    source = url.switch("Shapes", "shapes", sources, width="stretch", help=shapes.SOURCES_HELP)
    suite = shapes.SOURCES[source](machine is not None and machine.device_type == "cpu")
    identity = suite and (suite.name, suite.backends, suite.baseline)
    backend_choice.keep_apart(repr((source, identity)))
    if not suite:
        return None
    files = functions.choose()
    suite = backend_choice.with_backends(suite, machine, uploaded=source == "file")
    with st.container(horizontal=True, gap="xsmall"):
        suite = backend_choice.with_baseline(suite)
        label = url.entry("Label", "label", placeholder="such as v2").strip()
    # "Ignore cache" starts afresh. A stopped job has a Resume button of its own.
    resume = False if force else None
    return Request(
        suite, functions=files, label=label, device=device, force=force, resume=resume, ray=ray
    )


def plan_of(request: Request, machine: Machine | None) -> Plan:
    if not machine:
        return plan_for_any_gpu(request)
    return plan_for_this_machine(request, access.writable_store())


def forecast(plan: Plan, machine: Machine | None) -> str:
    cases = count(len(plan.tasks), "case")
    if not machine:  # what a cluster can run is found out by the job
        return f"{cases}, on Ray at {plan.request.ray}" if plan.request.ray else cases
    has_work = any(plan.runnable[task.case] for task in plan.to_measure)
    wait = "nothing to measure"
    if has_work:
        wait = expected_wait(plan_seconds(plan), plan.machine.device_type)
    results = count(plan.results, "result")
    if refused := plan.results - sum(map(len, plan.runnable.values())):
        results += f" ({refused:,} cannot run here)"
    return f"{cases}, {results}, {plan.cached_results:,} cached: {wait}"


def offer_suite_file(request: Request) -> None:
    """It names the user's kernels, and a comment says where they are."""
    name = f"{file_stem(request.suite.name)}.toml"
    kernels = (f"--kernel={kernel}" for kernel in request.kernels)
    command = shlex.join(["attncore", "run", name, *kernels, *request.functions.flags])
    content = f"# {' '.join(command.splitlines())}\n{request.suite.to_toml()}"
    hint = "This form as a file, for `attncore run FILE.toml` on any machine."
    download("Suite file", content, name, help=hint)


def start(plan: Plan, machine: Machine | None, obstacle: str) -> None:
    request, store = plan.request, access.writable_store()
    saved, under_way = saved_already(plan, store), active_job_for(request.to_json(), store)
    is_futile = machine is not None and not any(plan.runnable.values())
    with st.container(horizontal=True, vertical_alignment="center"):
        # The form never disables it, since the same click may bring an edit to the form.
        started = st.button(
            "Start",
            key="start",
            type="secondary" if saved or under_way or is_futile else "primary",
            icon=":material/play_arrow:",
            disabled=bool(obstacle),
        )
        text.say(forecast(plan, machine))
        offer_suite_file(request)
    if is_futile:
        reasons = ((c.name, plan.skip_reason(t.case, c)) for t in plan.tasks for c in t.choices)
        text.notice(nothing_can_run(reasons), "bad")
    elif under_way:
        text.small("A job is measuring this now.")
    elif saved:
        with st.container(horizontal=True, vertical_alignment="center"):
            text.small("A saved run has all of this. Ignore the cache to measure it again.")
            data.open_link("overview/overview.py", "Open that run", saved.id)
    text.notice(plan.resume_note)
    text.notice(f"{plan.baseline_note}." if plan.baseline_note else "", "warn")
    if started and not (saved or is_futile):
        launch(partial(start_job, request))
        query.put("panel", "jobs")
        query.visit()["asked"] = repr(request)  # an edit that came with the click is no later one
        st.rerun()


def about_machine(machine: Machine | None, obstacle: str) -> None:
    if obstacle:
        text.notice(f"Nothing can be measured here. {obstacle}", "warn")
    elif machine and machine.device_type == "cpu":
        text.notice(f"{machine.why_no_gpu} Runs use the CPU. {sentence(CPU_TIMES)}", "warn")
    elif machine:
        text.small(f"On {machine.environment['device']}.")


def side_panel(plan: Plan | None, machine: Machine | None) -> None:
    """The jobs once one is started, and the preview again as soon as the form is changed."""
    asked = repr(plan and plan.request)
    if query.visit().get("asked", asked) != asked:
        query.put("panel", "preview")
    query.visit()["asked"] = asked
    active = any(job.active for job in list_jobs(Store()))
    # Whoever is watching a job must still see it once it has ended.
    watching = active or query.visit().get("panel") == "jobs"
    panels = {"preview": "What will be measured", "jobs": "Jobs"}
    shown = url.switch(
        "Panel", "panel", panels, "jobs" if watching else "preview", label_visibility="collapsed"
    )
    query.visit()["panel"] = shown
    if shown == "jobs":
        jobs_panel()
        return
    jobs_panel(in_brief=True)
    if plan:
        preview(plan, machine_is_known=machine is not None)
    else:
        text.empty("The cases appear here once the form is complete.")


def page() -> None:
    wide_form = query.get("shapes") == "table"
    left, right = st.columns([3, 2] if wide_form else [9, 10], gap="medium")
    plan = None
    left = left.container(gap="xsmall")
    usual = left.container(gap="xsmall")  # what follows keeps its place, and so stays open
    in_use = query.get("ray") or query.get("force") == "True"
    with (options := left.expander("Advanced options", expanded=bool(in_use))):
        hint = "Measures again what has been measured before."
        force = url.toggle("Ignore cache", "force", help=hint)
        hint = "Spreads the cases over a cluster's GPUs. `local` uses all of this machine's."
        example = "none, local or ray://HOST:10001"
        ray = url.entry("Ray address", "ray", placeholder=example, help=hint).strip() or None
    with usual:
        device, machine, obstacle = ("auto", None, "") if ray else look_at_machine(options)
        try:
            if request := form(device, machine, force, ray):
                plan = plan_of(request, machine)
                start(plan, machine, obstacle)
        except InputError as error:
            text.notice(str(error), "bad")
        about_machine(machine, obstacle)
    with right, st.container(gap="xsmall"):
        side_panel(plan, machine)


text.page_title(
    "Start a run", "Choose shapes and kernels, and measure their speed and correctness."
)
if access.read_only():
    text.notice(access.REFUSAL)
    jobs_panel()
else:
    page()
