"""Where a kernel that passed on a question's own steps was wrong on other lengths."""

from collections.abc import Sequence
from functools import lru_cache

import pyarrow.compute as pc

from attncore.advice.fit import kind_of_step
from attncore.cases.case import Case
from attncore.cases.workloads import WORKLOADS
from attncore.result import Status
from attncore.store.run_file import Run
from attncore.store.schema import BRIEF_COLUMNS, Row, case_of


@lru_cache(maxsize=256)
def wrong_rows(run: Run) -> list[Row]:
    """Without those that no model has: users' own masks, and a later release's workloads."""
    if Status.WRONG not in dict(run.statuses):
        return []
    is_wrong = (pc.field("status") == Status.WRONG.value) & pc.field("functions_sha256").is_null()
    rows = run.table(BRIEF_COLUMNS).filter(is_wrong).to_pylist()
    return [row for row in rows if row["workload"] in WORKLOADS]


def wrong_elsewhere(passed: Sequence[tuple[Case, Row]], wrong: Sequence[Row]) -> dict[str, Case]:
    """By backend, a case that it failed on the same card, version, layer and kind of step."""
    found = {}
    for row in wrong:
        own_cases = [case for case, own in passed if _kernel(own) == _kernel(row)]
        if not own_cases:
            continue
        failed = case_of(row)
        if failed not in own_cases and kind_of_step(failed) in map(kind_of_step, own_cases):
            found[row["backend"]] = failed
    return found


def _kernel(row: Row) -> tuple[str, str, str]:
    return row["device"], row["backend"], row["backend_version"]
