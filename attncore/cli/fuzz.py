"""`attncore fuzz`."""

import signal
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from attncore.cli.common import (
    DeviceOption,
    MaskOption,
    ResultsOption,
    ScoreModOption,
    errors,
    printable,
    repeatable,
    say,
)
from attncore.errors import InputError
from attncore.report.units import count

if TYPE_CHECKING:
    from attncore.fuzz.session import Session

_MOST_SECONDS = 7 * 24 * 3600
_LEAST_TIMEOUT_S = 10.0


def fuzz(
    kernels: Annotated[
        list[str] | None, repeatable("--kernel", "FILE.py:FUNCTION", "Your own kernel.")
    ] = None,
    backends: Annotated[
        list[str] | None, repeatable("--backend", "NAME", "A built-in backend.")
    ] = None,
    mask: MaskOption = None,
    score_mod: ScoreModOption = None,
    seconds: Annotated[
        float, typer.Option(help="The time for everything, imports and shrinking included.")
    ] = 60,
    seed: Annotated[int, typer.Option(help="Another seed draws other cases.")] = 0,
    only: Annotated[list[str] | None, repeatable("--only", "FIELD=VALUE", "Pins a field.")] = None,
    label: Annotated[str, typer.Option(help="A name for this run, such as v2.")] = "",
    device: DeviceOption = "auto",
    timeout: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            help="When a case counts as hung. Default: a third of --seconds, from 10 to 300.",
        ),
    ] = None,
    results: ResultsOption = None,
) -> None:
    """Check a kernel on awkward cases, and shrink those that it fails."""
    from attncore.backends.user.functions import FunctionFiles
    from attncore.fuzz.draw import parse_pins
    from attncore.fuzz.session import Session, fuzz_request
    from attncore.jobs.request import DEFAULT_TIMEOUT_S
    from attncore.report.text.fuzz import session_lines
    from attncore.store.runs import Store

    if not (kernels or backends):
        raise InputError("say what to fuzz: --kernel FILE.py:FUNCTION or --backend NAME")
    if not 0 < seconds <= _MOST_SECONDS:
        raise InputError(f"--seconds: must be above 0 and at most a week, not {seconds:g}")
    if timeout is None:
        timeout = min(max(round(seconds / 3), _LEAST_TIMEOUT_S), DEFAULT_TIMEOUT_S)
    request = fuzz_request(
        backends or [],
        kernels or [],
        functions=FunctionFiles.find(mask, score_mod),
        label=label,
        device=device,
        timeout_s=timeout,
    )
    session, store = Session(request, parse_pins(only or ()), seconds, seed), Store(results)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    say(f"Fuzzing for {seconds:g} s with seed {seed}.")
    with errors.status("") as status:
        session.report = lambda activity: status.update(_progress(session, activity))
        saved = session.run(store)

    for line in session_lines(session):
        say(*line)
    if saved:
        say(f"\nSaved {saved.path}")
        if (log := store.log_path(saved.id)).exists():
            say(f"What the backends printed is in {log}")
    if session.interrupted:
        raise typer.Exit(130)
    searches = session.searches.values()
    if session.unavailable or not searches or not all(search.passed for search in searches):
        raise typer.Exit(1)


def _progress(session: "Session", activity: str) -> Text:
    drawn = sum(len(search.drawn) for search in session.searches.values())
    found = sum(len(search.findings) for search in session.searches.values())
    line = f"{count(drawn, 'case')}, {count(found, 'finding')}: {printable(activity)}"
    return Text(line, no_wrap=True, overflow="ellipsis")
