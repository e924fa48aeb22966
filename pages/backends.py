"""The Backends page: what `attncore doctor` knows."""

import streamlit as st

from attncore.backends.choice import folder_kernels
from attncore.backends.table import BACKENDS
from attncore.cases.workloads import WORKLOADS
from attncore.errors import InputError
from attncore.jobs.probe import Machine, probe_machine
from pages.server import access
from pages.widgets import text


def look_at_machine() -> Machine | None:
    """Probing starts a process on the GPU, so a read-only dashboard never does."""
    if access.read_only():
        text.notice("A read-only dashboard does not look at what its machine can run.")
        return None
    heading, button = st.columns([5, 1], vertical_alignment="center")
    afresh = button.button("Check again", icon=":material/refresh:", width="stretch")
    with heading, st.container(gap=None):
        try:
            with st.spinner("Finding out what this machine can run…"):
                machine = probe_machine(afresh=afresh)
        except InputError as error:
            text.notice(f"Results can be browsed here, but not measured. {error}", "warn")
            return None
        ready = sum(state.ready for state in machine.backends.values())
        device = machine.environment["device"]
        text.say(f"{ready} of {len(machine.backends)} backends are ready on {device}.", "finding")
        no_gpu = ["no NVIDIA GPU in use"] if machine.device_type == "cpu" else []
        text.small(" · ".join([*no_gpu, *machine.versions]))
        if machine.unused_gpu:
            text.notice(machine.why_no_gpu, "warn")
    return machine


def line(name: str, machine: Machine | None) -> list[str]:
    backend = BACKENDS[name]
    workloads = "all" if len(backend.workloads) == len(WORKLOADS) else ", ".join(backend.workloads)
    cells = [name, backend.about, workloads]
    if machine:
        state = machine.backends[name]
        cells.insert(1, f"✓ ready {state.version or ''}" if state.ready else f"no: {state.reason}")
    return cells


text.page_title(
    "Backends", "The attention kernels that attncore can time, and which of them work here."
)
machine = look_at_machine()
ready = [name for name in BACKENDS if machine and machine.backends[name].ready]
others = [name for name in BACKENDS if name not in ready]
lines = [line(name, machine) for name in (*ready, *others)]
head = ["backend", "what it is", "workloads"]
if machine:
    head.insert(1, "on this machine")
    own = [[k.name, "in $ATTNCORE_KERNELS", "your kernel", ""] for k in folder_kernels()]
    lines = own + lines
text.table(lines, head, swatch=True, wide=True)
titles = (f"{name}: {workload.title}" for name, workload in WORKLOADS.items())
text.folded("What the workloads are", *titles)
if commands := [f"# {name}\n{BACKENDS[name].install}" for name in others if BACKENDS[name].install]:
    text.say("To install, in an environment with a CUDA build of torch", "eyebrow")
    st.code("\n".join(commands), language="bash", wrap_lines=True)
