"""Commands about this machine: what it can run, and serving the dashboard from it."""

import importlib.util
import os
import sys
from typing import Annotated

import typer
from rich.text import Text

from attncore import __version__
from attncore.cli.common import DeviceOption, ResultsOption, output, printable, say
from attncore.errors import InputError
from attncore.paths import APP_ROOT, child_environment, results_dir


def doctor(device: DeviceOption = "auto", results: ResultsOption = None) -> None:
    """Show the device, versions, and each backend: ready, or why not and how to install it."""
    from attncore.backends.choice import folder_kernels
    from attncore.backends.table import BACKENDS
    from attncore.cli.tables import new_table
    from attncore.jobs.probe import probe_machine
    from attncore.jobs.request import check_device

    check_device(device)
    machine = probe_machine(device, afresh=True)
    remark = " (no NVIDIA GPU in use)" if machine.device_type == "cpu" else ""
    versions = ", ".join(machine.versions)
    output.print(f"Device: {machine.environment['device']}{remark}", style="bold")
    output.print(f"attncore {__version__}, {versions}\nResults: {results_dir(results)}\n")
    if machine.unused_gpu:
        output.print(f"{machine.why_no_gpu}\n", style="yellow", soft_wrap=True)
    table = new_table("backend", "state", "version, or what is missing", left=3)
    commands = []
    for name, state in machine.backends.items():
        backend = BACKENDS[name]
        detail = state.version or state.reason or ""
        word = Text("ready", "green") if state.ready else Text("unavailable", "yellow")
        table.add_row(name, word, printable(detail))
        if not state.ready and backend.install:
            commands.append(f"  {name}: {backend.install}")
    for kernel in folder_kernels():
        table.add_row(printable(kernel.name), "yours", "in $ATTNCORE_KERNELS")
    output.print(table)
    if commands:
        output.print("\nTo install, in an environment with a CUDA build of torch:")
        say("\n".join(commands))


def app(
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="Default: 8501.")] = None,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Where to listen; 0.0.0.0 is every interface.")
    ] = "127.0.0.1",
    read_only: Annotated[
        bool | None,
        typer.Option(
            "--read-only/--writable",
            help="Whether visitors are refused running, uploading and deleting. There is no "
            "login. Default: read-only when listening beyond this machine, or through a proxy.",
            show_default=False,
        ),
    ] = None,
    engine_python: Annotated[
        str | None,
        typer.Option(
            metavar="PATH", help="The Python that Verify in vLLM starts. Default: this one."
        ),
    ] = None,
    results: ResultsOption = None,
) -> None:
    """Start the dashboard."""
    if not all(map(importlib.util.find_spec, ("streamlit", "plotly"))):
        raise InputError("the dashboard needs Streamlit and Plotly: pip install streamlit plotly")
    # Streamlit reads the .streamlit/ folder beside app.py, whichever folder it is started in.
    command = [sys.executable, "-P", "-m", "streamlit", "run", str(APP_ROOT / "app.py")]
    command += [f"--server.address={host}", *([f"--server.port={port}"] if port else [])]
    command += [f"--browser.serverAddress={host}"] if host not in ("0.0.0.0", "::") else []
    variables = child_environment() | {"ATTNCORE_RESULTS": str(results_dir(results))}
    if read_only is not None:
        variables["ATTNCORE_READ_ONLY"] = str(int(read_only))
    if engine_python:
        from attncore.trials.host import find_python

        variables["ATTNCORE_ENGINE_PYTHON"] = find_python(engine_python)
    os.execve(command[0], command, variables)
