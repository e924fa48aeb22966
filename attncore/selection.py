"""Who wins a case, who ties, and which backends run by default: for pages, CLI and advice alike."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from attncore.backends.table import BACKENDS
from attncore.cases.case import Case
from attncore.result import Status

if TYPE_CHECKING:
    import pandas as pd

_TIE_RATIO = 1.02


def rank(rows: "pd.DataFrame") -> "pd.DataFrame":
    """The correct, timed rows, fastest first, each with its place in its case.

    The rows need `case_id`, `status`, `time_us`, `time_low_us` and `time_high_us`. This adds:

    - `place`, from 0;
    - `ratio`, the row's time over the winner's;
    - `at_top`, for the winner and those tied with it: within 2%, or with overlapping intervals;
    - `tie`, for all rows of a case that has several at the top.
    """
    timed = rows[(rows["status"] == Status.OK) & (rows["time_us"] > 0)]
    timed = timed.sort_values("time_us", kind="stable")
    by_case = timed.groupby("case_id", sort=False)
    best_us, best_high_us = (by_case[c].transform("first") for c in ("time_us", "time_high_us"))
    ratio = timed["time_us"] / best_us
    at_top = (ratio < _TIE_RATIO) | (timed["time_low_us"] <= best_high_us)
    tie = at_top.groupby(timed["case_id"]).transform("sum") > 1
    return timed.assign(place=by_case.cumcount(), ratio=ratio, at_top=at_top, tie=tie)


def default_backends(
    cases: Iterable[Case], *, slow_to_compile: bool = True, yardsticks: bool = True
) -> list[str]:
    """The backends for the workloads of these cases, when a user names none.

    A suite takes them all. Where someone is waiting, those that compile for seconds at every
    shape are left out. A search for the fastest also leaves out the yardsticks, such as `naive`.
    """
    workloads = {case.workload for case in cases}
    return [
        name
        for name, backend in BACKENDS.items()
        if workloads.intersection(backend.workloads)
        and (slow_to_compile or not backend.compile_s)
        and (yardsticks or not backend.yardstick)
    ]
