"""`attncore fuzz`."""

import json
import shlex
import signal
from collections import Counter
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from attncore.cli.common import DeviceOption, ResultsOption, errors, output, printable
from attncore.errors import InputError
from attncore.report.units import count

if TYPE_CHECKING:
    from attncore.backends.choice import Choice
    from attncore.cases.case import Case
    from attncore.fuzz.search import Finding, Search
    from attncore.fuzz.session import Session
    from attncore.jobs.request import Request

_MOST_SECONDS = 7 * 24 * 3600
_LEAST_TIMEOUT_S = 10.0
_LONG_WAIT_S = 3.0


def fuzz(
    kernels: Annotated[
        list[str] | None,
        typer.Option("--kernel", metavar="FILE.py:FUNCTION", help="Your own kernel. Repeatable."),
    ] = None,
    backends: Annotated[
        list[str] | None,
        typer.Option("--backend", metavar="NAME", help="A built-in backend. Repeatable."),
    ] = None,
    seconds: Annotated[
        float, typer.Option(help="The time for everything, imports and shrinking included.")
    ] = 60,
    seed: Annotated[int, typer.Option(help="Another seed draws other cases.")] = 0,
    only: Annotated[
        list[str] | None,
        typer.Option("--only", metavar="FIELD=VALUE", help="Pins a field. Repeatable."),
    ] = None,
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
    from attncore.fuzz.pins import Pins
    from attncore.fuzz.session import Session, fuzz_request
    from attncore.jobs.request import DEFAULT_TIMEOUT_S
    from attncore.store.runs import Store

    if not (kernels or backends):
        raise InputError("say what to fuzz: --kernel FILE.py:FUNCTION or --backend NAME")
    if not 0 < seconds <= _MOST_SECONDS:
        raise InputError(f"--seconds: must be above 0 and at most a week, not {seconds:g}")
    if timeout is None:
        timeout = min(max(round(seconds / 3), _LEAST_TIMEOUT_S), DEFAULT_TIMEOUT_S)
    request = fuzz_request(
        backends or [], kernels or [], label=label, device=device, timeout_s=timeout
    )
    session, store = Session(request, Pins.parse(only or ()), seconds, seed), Store(results)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    _say(f"Fuzzing for {seconds:g} s with seed {seed}.")
    with errors.status("") as status:
        session.report = lambda activity: status.update(_progress(session, activity))
        saved = session.run(store)

    all_well = _print_outcome(session)
    if saved:
        _say(f"\nSaved {saved.path}")
        if (log := store.log_path(saved.id)).exists():
            _say(f"What the backends printed is in {log}")
    if session.interrupted:
        raise typer.Exit(130)
    if not all_well:
        raise typer.Exit(1)


def _progress(session: "Session", activity: str) -> Text:
    drawn = sum(len(search.drawn) for search in session.searches.values())
    found = sum(len(search.findings) for search in session.searches.values())
    line = f"{count(drawn, 'case')}, {count(found, 'finding')}: {printable(activity)}"
    return Text(line, no_wrap=True, overflow="ellipsis")


def _print_outcome(session: "Session") -> bool:
    """Returns whether every backend passed some case, and failed none."""
    for choice, search in session.searches.items():
        for finding in search.findings:
            _print_finding(choice, finding, session.request)
    output.print()
    passed = [_print_tally(c, search, session) for c, search in session.searches.items()]
    for choice, reason in session.unavailable.items():
        _say(f"{choice.name}: no case ran, since {reason}", "red")
    if session.interrupted:
        _say("Stopped early.", "yellow")
    all_ran = bool(passed) and all(search.drawn for search in session.searches.values())
    if session.cut_short and (session.cut_short[1] >= _LONG_WAIT_S or not all_ran):
        activity, waited_s = session.cut_short
        _say(f"The time ran out after {waited_s:.1f} s of {activity}.", "yellow")
        _say("That has no verdict. To see it through, raise --seconds.", "yellow")
    if not session.searches and not session.unavailable:
        _say("No case ran.", "red")
    return bool(passed) and all(passed) and not session.unavailable


def _print_finding(choice: "Choice", finding: "Finding", request: "Request") -> None:
    from attncore.cases.describe import describe
    from attncore.result import Status

    result = finding.result
    _say(f"\n{choice.name}: {result.status} on {describe(finding.case)}", "bold red")
    _say(f"  {result.reason}")
    if finding.case != finding.first:
        _say(f"  Shrunk from {describe(finding.first)}", "dim")
    if not finding.shrunk:
        _say("  The time ran out while shrinking it, so a simpler case may fail too.", "yellow")
    if finding.intermittent:
        _say("  It passed when it was checked again, so it does not fail every time.", "yellow")
    if result.status == Status.TIMEOUT:
        _say("  If it was only compiling, raise --timeout.", "yellow")
    _say(f"  {_command(choice, finding.case, request)}")


def _print_tally(choice: "Choice", search: "Search", session: "Session") -> bool:
    """Returns whether it passed some case, and failed none."""
    from attncore.result import PASSED

    if not search.drawn:
        why = f" {search.obstacle}." if search.obstacle else ""
        _say(f"{choice.name}: no case ran on {session.device}.{why}", "red")
        return False
    statuses = Counter(result.status for result in search.drawn.values())
    workloads = Counter(case.workload for case in search.drawn)
    passed = not search.findings and any(status in PASSED for status in statuses)
    outcome = "no failure found" if passed else "no case could be checked"
    if search.findings:
        outcome = count(len(search.findings), "finding")
    cases = f"{count(len(search.drawn), 'case')} on {session.device}"
    _say(f"{choice.name}: {outcome} in {cases}", "green" if passed else "red")
    for counts in (statuses, workloads):
        _say("  " + ", ".join(f"{n:,} {name}" for name, n in counts.most_common()), "dim")
    return passed


def _command(choice: "Choice", case: "Case", request: "Request") -> str:
    """One line for a shell, which checks this backend alone on this case and writes no suite."""
    from attncore.cases.build import given_fields

    sweep = given_fields(case) | {"backends": [] if choice.kernel else [choice.name]}
    fields = ", ".join(f"{name} = {json.dumps(value)}" for name, value in sweep.items())
    words = ["attncore", "run", "/dev/stdin", "--check-only"]
    if choice.kernel:
        words += ["--kernel", choice.kernel]
    if request.device != "auto":
        words += ["--device", request.device]
    words += ["--timeout", f"{request.timeout_s:g}"]
    return f"echo {shlex.quote(f'sweep = [{{{fields}}}]')} | {shlex.join(words)}"


def _say(text: str, style: str = "") -> None:
    output.print(printable(text), style=style, soft_wrap=True)
