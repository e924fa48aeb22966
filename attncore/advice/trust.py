"""Which stored results count for advice, and whose count first."""

from attncore.result import METHOD_VERSION, PASSED, USUAL_CHECKS
from attncore.store.schema import Row

TRUST = {"example": 0, "imported": 1, "file": 1, "measured": 2}  # by a run's origin


def is_current(row: Row) -> bool:
    """Whether it was timed by today's method, and if it passed, had all of today's checks."""
    has_all_checks = all(name in (row["checks"] or "") for name in USUAL_CHECKS)
    is_checked = has_all_checks or row["status"] not in PASSED
    return is_checked and row["method_version"] == METHOD_VERSION
