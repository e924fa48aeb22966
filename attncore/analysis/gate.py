"""The ways for a run to pass without having looked, which are refused."""

from collections import Counter
from collections.abc import Collection, Iterator

import pandas as pd

from attncore.caveat import Caveat, blocking
from attncore.result import FAILURES, PASSED


def without_verdict(rows: pd.DataFrame, backends: Collection[str]) -> dict[str, Caveat]:
    """Those of these backends that have no verdict on any case."""
    return {
        str(backend): blocking("no_case_passed", backend=backend, statuses=_tally(statuses))
        for backend, statuses in rows.groupby("backend", sort=False)["status"]
        if backend in backends and not statuses.isin((*PASSED, *FAILURES)).any()
    }


def run_gaps(rows: pd.DataFrame, backends: Collection[str]) -> Iterator[Caveat]:
    """One for each of these backends that did not pass every one of its cases."""
    for backend, statuses in rows.groupby("backend", sort=False)["status"]:
        if backend in backends and len(left := statuses[~statuses.isin(PASSED)]):
            counts = {"cases": len(left), "total": len(statuses), "statuses": _tally(left)}
            yield blocking("cases_not_passed", backend=backend, **counts)


def _tally(statuses: "pd.Series[str]") -> dict[str, int]:
    return dict(Counter(statuses).most_common())
