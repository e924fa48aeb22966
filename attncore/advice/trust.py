"""Which stored results count for advice, and whose count first."""

from collections.abc import Iterable

from attncore.result import METHOD_VERSION, PASSED, USUAL_CHECKS
from attncore.store.run_file import Run
from attncore.store.schema import Row

TRUST = {"example": 0, "imported": 1, "file": 1, "measured": 2}  # by a run's origin


def most_trusted_first(runs: Iterable[Run]) -> list[Run]:
    """Of runs with the same origin, the newest comes first."""
    return sorted(runs, key=lambda run: (TRUST[run.origin], run.started_at), reverse=True)


def is_current(row: Row) -> bool:
    """Whether it was timed by today's method, and if it passed, had all of today's checks."""
    has_all_checks = all(name in (row["checks"] or "") for name in USUAL_CHECKS)
    is_checked = has_all_checks or row["status"] not in PASSED
    return is_checked and row["method_version"] == METHOD_VERSION
