"""Whether each known bug that a run tried for showed."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from html import escape
from typing import Any

import pandas as pd

from attncore.cases.bugs import Bug
from attncore.cases.suite import load_suite
from attncore.report.units import count, known
from attncore.result import PASSED, Status
from attncore.selection import KnownBugs, known_bugs

_BUILT_IN = "known-bugs"
_HARNESS_FAILED = "outside any backend's code"
_LINK_ATTRIBUTES = 'target="_blank" rel="noopener noreferrer" style="color: inherit"'


class Answer(StrEnum):
    SHOWED = "showed"
    NOT_TRIED = "could not be tried"
    DID_NOT_SHOW = "did not show"


@dataclass(frozen=True)
class Outcome:
    bug: Bug
    backend: str
    answer: Answer
    why: str  # the status and reason of the result that decided it; empty if it passed


def outcomes(rows: pd.DataFrame) -> list[Outcome]:
    """One for each bug and backend. A bug did not show only if every case of it passed."""
    if not _may_have_bugs(rows):
        return []
    found: dict[tuple[Bug, str], list[Outcome]] = defaultdict(list)
    for row in rows.to_dict("records"):
        if bug := _stored_bug(row):
            found[bug, row["backend"]].append(_outcome(bug, row))
    order = list(Answer)
    return [min(each, key=lambda outcome: order.index(outcome.answer)) for each in found.values()]


def summary(found: list[Outcome]) -> str:
    """A bug showed if it did on any backend, and did not show only if it was tried on all."""
    answers: dict[Bug, list[Answer]] = defaultdict(list)
    for outcome in found:
        answers[outcome.bug].append(outcome.answer)
    counts = Counter(min(each, key=list(Answer).index) for each in answers.values())
    partly = any({Answer.NOT_TRIED, Answer.DID_NOT_SHOW} == set(each) for each in answers.values())
    return (
        f"Of {count(len(answers), 'known bug')}, {counts[Answer.SHOWED]} showed, "
        f"{counts[Answer.DID_NOT_SHOW]} did not show and {counts[Answer.NOT_TRIED]} could not be "
        f"tried{' on every backend' if partly else ''}."
    )


def html_table(found: list[Outcome]) -> str:
    """All of a row's text stays text, except a link that is a web address."""
    lines = ["<th>known bug</th><th>backend</th><th>in this run</th><th>result</th>"]
    for outcome in found:
        bug, link = outcome.bug, escape(outcome.bug.link)
        if bug.has_web_link:
            link = f'<a href="{link}" {_LINK_ATTRIBUTES}>{link}</a>'
        about = "<br>".join(filter(None, (escape(bug.about), link)))
        answer = f"<b>{outcome.answer}</b>" if outcome.answer == Answer.SHOWED else outcome.answer
        lines.append(
            f'<td>{about}</td><td class="short">{escape(outcome.backend)}</td>'
            f'<td class="short">{answer}</td><td>{escape(outcome.why or "correct")}</td>'
        )
    return f'<table class="facts">{"".join(f"<tr>{line}</tr>" for line in lines)}</table>'


def _may_have_bugs(rows: pd.DataFrame) -> bool:
    has_columns = rows.filter(["bug", "bug_link"]).notna().any(axis=None)
    return bool(has_columns or rows["suite"].eq(_BUILT_IN).any())


def _stored_bug(row: Mapping[Any, Any]) -> Bug | None:
    """From the row itself; failing that, from the built-in suite, if the run is of that."""
    about, link = (row[name] if known(row.get(name)) else "" for name in ("bug", "bug_link"))
    if about or link:
        return Bug(about, link)
    return _built_in().get((row["case_id"], row["backend"])) if row["suite"] == _BUILT_IN else None


@cache
def _built_in() -> KnownBugs:
    return known_bugs(load_suite(_BUILT_IN))


def _outcome(bug: Bug, row: Mapping[Any, Any]) -> Outcome:
    status, reason = row["status"], row["reason"] if known(row["reason"]) else ""
    if status in PASSED:
        return Outcome(bug, row["backend"], Answer.DID_NOT_SHOW, "")
    # A timeout may be a slow compile, so it decides nothing.
    showed = status in (Status.WRONG, Status.CRASHED) and not reason.startswith(_HARNESS_FAILED)
    why = f"{status}: {reason}" if reason else status
    return Outcome(bug, row["backend"], Answer.SHOWED if showed else Answer.NOT_TRIED, why)
