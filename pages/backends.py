"""The Backends page: what `attncore doctor` knows."""

import streamlit as st

from attncore.backends.choice import folder_kernels
from attncore.backends.table import BACKENDS
from attncore.errors import InputError
from attncore.jobs.probe import Machine, probe_machine
from pages.shared import access, text


def look_at_machine() -> Machine | None:
    """Probing starts a process on the GPU, so a read-only dashboard never does."""
    if access.read_only():
        text.title("Backends", "A read-only dashboard does not look at what its machine can run.")
        return None
    heading, button = st.columns([5, 1], vertical_alignment="center")
    afresh = button.button("Check again", icon=":material/refresh:", width="stretch")
    with heading:
        try:
            with st.spinner("Finding out what this machine can run…"):
                machine = probe_machine(afresh=afresh)
        except InputError as error:
            text.title("Backends")
            text.notice(f"Results can be browsed here, but not measured. {error}", "warn")
            return None
        about = machine.versions
        if machine.device_type == "cpu":
            about.insert(0, "no NVIDIA GPU in use")
        text.title(f"Backends on {machine.environment['device']}", " · ".join(about))
        if machine.unused_gpu:
            text.notice(machine.why_no_gpu, "warn")
    return machine


machine = look_at_machine()
lines, commands = [], []
for name, backend in BACKENDS.items():
    line = [name, "; ".join(filter(None, (backend.about, backend.caveat)))]
    line.append(", ".join(backend.workloads))
    if machine:
        state = machine.backends[name]
        line += ["✓ ready" if state.ready else "unavailable", state.reason or state.version or ""]
    if backend.install and not (machine and machine.backends[name].ready):
        commands.append(f"# {name}\n{backend.install}")
    lines.append(line)
head = ["backend", "what it is", "workloads"]
if machine:
    head += ["state", "version, or what is missing"]
    lines += [[k.name, "your kernel", "", "", "in $ATTNCORE_KERNELS"] for k in folder_kernels()]
text.table(lines, head, swatch=True)
if commands:
    text.say("To install, in an environment with a CUDA build of torch", "eyebrow")
    st.code("\n".join(commands), language="bash", wrap_lines=True)
