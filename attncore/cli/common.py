"""Options and consoles that the commands share."""

import re
import sys
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.theme import Theme

from attncore.errors import reporting_os_errors
from attncore.files import write_atomically

ResultsOption = Annotated[
    Path | None,
    typer.Option(
        "--results",
        metavar="DIR",
        help="The results folder. Default: $ATTNCORE_RESULTS, else results/ in a checkout, "
        "else a folder in your user data.",
    ),
]
DeviceOption = Annotated[
    str,
    typer.Option(
        metavar="cpu|cuda:N", help="Default: the first GPU, else the CPU.", show_default=False
    ),
]
Texts = list[str] | None  # of a repeatable option
MaskOption = Annotated[
    str | None,
    typer.Option(metavar="FILE.py:FUNCTION", help="FlexAttention's mask_mod, for every case."),
]
ScoreModOption = Annotated[
    str | None,
    typer.Option(metavar="FILE.py:FUNCTION", help="FlexAttention's score_mod, for every case."),
]
RayOption = Annotated[
    str | None,
    typer.Option(
        metavar="ADDRESS",
        help="Spread the cases over a Ray cluster's GPUs, or with `local` this machine's. "
        "The commonest model is used, unless --device names another, or is `all`.",
    ),
]

# Labels and error messages come from anywhere, so nothing that is printed is read as markup.
_PLAIN = {"markup": False, "highlight": False, "emoji": False}
_TONES = Theme({"title": "bold", "small": "dim", "good": "green", "warn": "yellow", "bad": "red"})
output = Console(theme=_TONES, width=None if sys.stdout.isatty() else 200, **_PLAIN)  # type: ignore[arg-type]
errors = Console(stderr=True, **_PLAIN)  # type: ignore[arg-type]


def repeatable(name: str, metavar: str, text: str) -> object:
    return typer.Option(name, metavar=metavar, help=f"{text} Repeatable.")


def printable(text: object) -> str:
    """Without the control characters that a terminal would obey."""
    return re.sub(r"\x1b\[[\d;]*[mK]|[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "", str(text))


def write_out(path: Path, content: bytes) -> None:
    with reporting_os_errors(f"cannot write {path}"):
        write_atomically(path, content)


def say(text: str, style: str = "") -> None:
    """`style` is one of Rich's, or the tone of a `Line`."""
    output.print(printable(text), style=style, soft_wrap=True)


def say_aside(text: str) -> None:
    """On the error stream, which holds all that is not the command's answer."""
    errors.print(printable(text), soft_wrap=True)
