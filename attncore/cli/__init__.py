"""The `attncore` command. Each command imports what it needs when it runs, to start fast."""

import io
import sys
from typing import Annotated

import typer

from attncore import __version__
from attncore.cli import advise, capture, compare, fuzz, machine, results, run
from attncore.cli.common import say_aside
from attncore.errors import InputError

commands = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
commands.command("run")(run.run)
commands.command("fuzz")(fuzz.fuzz)
commands.command("show")(results.show)
commands.command("export")(results.export)
commands.command("import")(results.import_)
commands.command("compare")(compare.compare)
commands.command("capture", context_settings=capture.SETTINGS)(capture.capture)
commands.command("advise")(advise.advise)
commands.command("doctor")(machine.doctor)
commands.command("app")(machine.app)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"attncore {__version__}")
        raise typer.Exit


@commands.callback()
def _about(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Which attention kernel is fastest for your shapes on your GPU, and is it right?"""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # an ASCII terminal has no µ or ×
        sys.stdout.reconfigure(errors="replace")
    try:
        commands(prog_name="attncore")
    except InputError as error:
        say_aside(f"error: {error}")
        sys.exit(2)
