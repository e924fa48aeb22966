"""What a fuzzing session found, as lines for a terminal."""

import json
import shlex
from collections import Counter
from collections.abc import Iterator

from attncore.backends.choice import Choice
from attncore.cases.build import given_fields
from attncore.cases.case import Case
from attncore.cases.describe import describe
from attncore.fuzz.search import Finding, Search
from attncore.fuzz.session import Session
from attncore.report.text import Line
from attncore.report.units import count
from attncore.result import Status

_LONG_WAIT_S = 3.0


def session_lines(session: Session) -> Iterator[Line]:
    searches = session.searches
    for choice, search in searches.items():
        for finding in search.findings:
            yield from _finding(choice, finding, session)
    yield Line("")
    for choice, search in searches.items():
        yield from _tally(choice, search, session)
    for choice, reason in session.unavailable.items():
        yield Line(f"{choice.name}: no case ran, since {reason}", "bad")
    if session.interrupted:
        yield Line("Stopped early.", "warn")
    all_ran = searches and all(search.drawn for search in searches.values())
    if session.cut_short and (session.cut_short[1] >= _LONG_WAIT_S or not all_ran):
        activity, waited_s = session.cut_short
        yield Line(f"The time ran out after {waited_s:.1f} s of {activity}.", "warn")
        yield Line("That has no verdict. To see it through, raise --seconds.", "warn")
    if not searches and not session.unavailable:
        yield Line("No case ran.", "bad")


def _tally(choice: Choice, search: Search, session: Session) -> Iterator[Line]:
    if not search.drawn:
        why = f" {search.obstacle}." if search.obstacle else ""
        yield Line(f"{choice.name}: no case ran on {session.device}.{why}", "bad")
        return
    outcome = "no failure found" if search.passed else "no case could be checked"
    if search.findings:
        outcome = count(len(search.findings), "finding")
    cases = f"{count(len(search.drawn), 'case')} on {session.device}"
    yield Line(f"{choice.name}: {outcome} in {cases}", "good" if search.passed else "bad")
    statuses = Counter(result.status for result in search.drawn.values())
    for counts in (statuses, Counter(case.workload for case in search.drawn)):
        yield Line("  " + ", ".join(f"{n:,} {name}" for name, n in counts.most_common()), "small")


def _finding(choice: Choice, finding: Finding, session: Session) -> Iterator[Line]:
    result = finding.result
    yield Line(f"\n{choice.name}: {result.status} on {describe(finding.case)}", "bad")
    yield Line(f"  {result.reason}")
    if finding.case != finding.first:
        yield Line(f"  Shrunk from {describe(finding.first)}", "small")
    if not finding.shrunk:
        yield Line("  The time ran out while shrinking it, so a simpler case may fail too.", "warn")
    if finding.intermittent:
        yield Line("  It passed when it was checked again, so it does not fail every time.", "warn")
    if result.status == Status.TIMEOUT:
        yield Line("  If it was only compiling, raise --timeout.", "warn")
    yield Line(f"  {_command(choice, finding.case, session)}")


def _command(choice: Choice, case: Case, session: Session) -> str:
    """One line for a shell, which checks this backend alone on this case and writes no suite."""

    sweep = given_fields(case) | {"backends": [] if choice.kernel else [choice.name]}
    fields = ", ".join(f"{name} = {json.dumps(value)}" for name, value in sweep.items())
    words = ["attncore", "run", "/dev/stdin", "--check-only"]
    if choice.kernel:
        words += ["--kernel", choice.kernel]
    words += session.request.functions.flags
    if session.request.device != "auto":
        words += ["--device", session.request.device]
    words += ["--timeout", f"{session.request.timeout_s:g}"]
    return f"echo {shlex.quote(f'sweep = [{{{fields}}}]')} | {shlex.join(words)}"
