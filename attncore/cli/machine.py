"""Commands about this machine: what it can run, and serving the dashboard from it."""

import os
import sys
from typing import Annotated

import typer
from rich.text import Text

from attncore import __version__
from attncore.cli.common import DeviceOption, ResultsOption, say
from attncore.paths import APP_ROOT, child_environment, results_dir


def doctor(device: DeviceOption = "auto", results: ResultsOption = None) -> None:
    """Show the device, versions, and each backend: ready, or why not and how to install it."""
    from attncore.backends.choice import folder_kernels
    from attncore.backends.table import BACKENDS
    from attncore.cli.tables import print_table
    from attncore.jobs.probe import probe_machine
    from attncore.jobs.request import check_device

    check_device(device)
    machine = probe_machine(device, afresh=True)
    remark = " (no NVIDIA GPU in use)" if machine.device_type == "cpu" else ""
    versions = ", ".join(machine.versions)
    say(f"Device: {machine.environment['device']}{remark}", "title")
    say(f"attncore {__version__}, {versions}\nResults: {results_dir(results)}\n")
    if machine.unused_gpu:
        say(f"{machine.why_no_gpu}\n", "warn")
    rows: list[tuple[str, str | Text, str]] = []
    commands = []
    for name, state in machine.backends.items():
        word = Text("ready", "good") if state.ready else Text("unavailable", "warn")
        rows.append((name, word, state.version or state.reason or ""))
        if not state.ready and BACKENDS[name].install:
            commands.append(f"\n  {name}: {BACKENDS[name].install}")
    rows += [(kernel.name, "yours", "in $ATTNCORE_KERNELS") for kernel in folder_kernels()]
    print_table(("backend", "state", "version, or what is missing"), rows, left=3)
    if commands:
        say(f"\nTo install, in an environment with a CUDA build of torch:{''.join(commands)}")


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
