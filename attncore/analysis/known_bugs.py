"""Whether each known bug that a run tried for showed."""

from collections import defaultdict
from dataclasses import dataclass
from enum import IntEnum

import pandas as pd

from attncore.cases.bugs import Bug
from attncore.result import PASSED, Status

_HARNESS_FAILED = "outside any backend's code"  # how the stored reason of such a crash starts


class Answer(IntEnum):
    """Of the answers on several cases, the first here holds."""

    SHOWED = 1
    NOT_TRIED = 2
    DID_NOT_SHOW = 3


@dataclass(frozen=True)
class BugResult:
    bug: Bug
    backend: str
    answer: Answer
    failure: str  # the status and reason of the result that decided it; empty if it passed


def bug_results(rows: pd.DataFrame) -> list[BugResult]:
    """One for each bug and backend. A bug did not show only if every case of it passed."""
    tried = rows[["bug", "bug_link", "backend", "status", "reason"]]
    tried = tried.dropna(subset=["bug", "bug_link"], how="all").fillna("")
    found: dict[tuple[Bug, str], list[BugResult]] = defaultdict(list)
    for about, link, backend, status, reason in tried.to_numpy():
        bug = Bug(about, link)
        failure = "" if status in PASSED else ": ".join(filter(None, (status, reason)))
        found[bug, backend].append(BugResult(bug, backend, _answer(status, reason), failure))
    return [min(results, key=lambda result: result.answer) for results in found.values()]


def _answer(status: str, reason: str) -> Answer:
    if status in PASSED:
        return Answer.DID_NOT_SHOW
    # A timeout may be a slow compile, so it decides nothing.
    showed = status in (Status.WRONG, Status.CRASHED) and not reason.startswith(_HARNESS_FAILED)
    return Answer.SHOWED if showed else Answer.NOT_TRIED
