"""`attncore capture`."""

import importlib.util
import os
import shlex
import signal
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from attncore.cli.common import say_aside
from attncore.errors import InputError, reporting_os_errors

if TYPE_CHECKING:
    from attncore.recording.session import Calls

# Everything after the script's name is the script's, even --help.
SETTINGS = {"allow_interspersed_args": False}


def capture(
    script: Annotated[Path, typer.Argument(metavar="SCRIPT.py", show_default=False)],
    out: Annotated[Path, typer.Option(metavar="CALLS.toml", help="Where to write the suite.")],
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[ARGS]...", show_default=False)
    ] = None,
    save_tensors: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Also save one layer's Q, K and V, for `run --tensors`."),
    ] = None,
    layer: Annotated[
        int, typer.Option(metavar="N", min=0, help="Save those of call N, counting from 0.")
    ] = 0,
) -> None:
    """Run a Python script, and write the attention calls that it made as a suite.

    The exit code is the script's, or 1 if it succeeded and no suite could be written.
    """
    from attncore.recording.script import run_script
    from attncore.recording.session import recording

    _check_before_running(script, out, save_tensors)
    # The script may change directory, or fork.
    path, folder, process = out.absolute(), save_tensors and save_tensors.absolute(), os.getpid()
    with ExitStack() as until_saved:
        with recording(folder, layer) as calls:
            code = run_script(script, arguments or [])
            if os.getpid() != process:
                raise typer.Exit(code)
            if calls.rank:  # torchrun stops the other ranks as soon as one has failed
                handler = signal.signal(signal.SIGTERM, signal.SIG_IGN)
                until_saved.callback(signal.signal, signal.SIGTERM, handler)
        try:
            lines = _summary(calls.write(path), out)
        except InputError as error:
            say_aside(f"error: {error}")
            raise typer.Exit(code or 1) from None
    if save_tensors and calls.tensors_saved and not (calls.rank and calls.rank.number):
        suite = str(save_tensors / "suite.toml")
        command = ["attncore", "run", suite, "--tensors", str(save_tensors)]
        lines.append(f"Saved the tensors. Next: {shlex.join(command)} --tensors-layout bshd")
    say_aside("\n".join(lines))
    raise typer.Exit(code)


def _summary(saved: "Calls", out: Path) -> list[str]:
    """Of several ranks, only the last to end lists the calls, or fails because there are none."""
    if saved.rank and (missing := saved.findings.missing_ranks):
        ended = f"{saved.rank.world_size - missing} of {saved.rank.world_size} ranks"
        if saved.suite["sweep"]:
            return [f"Saved {out} with {ended} so far."]
        return [f"No attention call was seen in {ended} so far, so {out} was not written."]
    saved.require_calls(out)
    advise = ["attncore", "advise", str(out), "--measure"]
    if all(name.startswith("transformers:") for name in saved.findings.through):
        advise += ["--engine", "transformers"]
    return [str(saved), f"Saved {out}. Next: {shlex.join(advise)}"]


def _check_before_running(script: Path, out: Path, save_tensors: Path | None) -> None:
    """What would otherwise fail only after a long run."""
    if not script.is_file():
        raise InputError(f"there is no script {script}; give a .py file, without `python`")
    if out.suffix.lower() != ".toml" or out.is_dir():
        raise InputError(f"--out {out}: name a file that ends in .toml")
    if not importlib.util.find_spec("tomlkit"):
        raise InputError("writing a suite needs tomlkit: pip install tomlkit")
    for folder in filter(None, (out.parent, save_tensors)):
        with reporting_os_errors(f"cannot write in {folder}"):
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
