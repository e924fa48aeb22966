"""One case across runs."""

from collections.abc import Iterable

import pandas as pd

from attncore.result import PASSED
from attncore.store.run_file import Run, rows_of_cases

_COLUMNS = (
    *("run_id", "label", "run_started_at", "case_id", "backend", "backend_version", "device"),
    *("status", "device_us", "device_low_us", "device_high_us", "measurement_id", "measured_at"),
)


def history(runs: Iterable[Run], case_id: str) -> pd.DataFrame:
    """The times of the case's passing results, oldest first. A reused one appears only once."""
    rows = rows_of_cases(runs, [case_id], _COLUMNS)
    timed = rows[rows["status"].isin(PASSED) & rows["device_us"].notna()]
    distinct = timed.sort_values("run_started_at").drop_duplicates(["measurement_id", "backend"])
    return distinct.sort_values(["measured_at", "backend"])
