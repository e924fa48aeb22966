"""Who wins a case, who ties, and which backends run by default: for pages, CLI and advice alike."""

import itertools
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from attncore.backends.choice import choose_backend
from attncore.backends.table import BACKENDS
from attncore.cases.bugs import Bug
from attncore.cases.case import Case
from attncore.cases.describe import describe
from attncore.cases.suite import Suite
from attncore.errors import InputError
from attncore.result import Status

if TYPE_CHECKING:
    import pandas as pd

_TIE_RATIO = 1.02
_MAX_TIE_RATIO = 1.05  # beyond this, overlapping intervals mean noise and not a tie
TIE_RULE = (
    "A tie is within 2%, or within 5% with overlapping 95% intervals. "
    "A wider gap whose intervals still overlap is too noisy to call."
)

KnownBugs = dict[tuple[str, str], Bug]  # by case id and backend


def competes(rows: "pd.DataFrame", allow_approximate: bool = False) -> "pd.Series[bool]":
    """Which rows may be ranked: the `ok` ones, and the `approximate` ones where they are allowed.

    On an FP8 cache they always are, since servers run such kernels there.
    """
    allowed = rows["kv_dtype"].notna() | allow_approximate
    return (rows["status"] == Status.OK) | ((rows["status"] == Status.APPROXIMATE) & allowed)


def closeness(ratio: Any, overlaps: Any) -> tuple[Any, Any]:
    """Whether a time ties with a shorter one, and whether it is too noisy to tell from it.

    `ratio` is the longer over the shorter, and `overlaps` says if their intervals do. Both are
    single values, or both are columns.
    """
    tied = (ratio < _TIE_RATIO) | (overlaps & (ratio < _MAX_TIE_RATIO))
    return tied, overlaps & (ratio >= _MAX_TIE_RATIO)


def rank(rows: "pd.DataFrame") -> "pd.DataFrame":
    """The timed rows that compete, fastest first, each with its place in its case.

    The rows need `case_id`, `competes`, `time_us`, `time_low_us` and `time_high_us`. This adds:

    - `place`, from 0;
    - `ratio`, the row's time over the winner's;
    - `at_top`, for the winner and those that cannot be told from it;
    - `in_doubt`, for those of them that are too far behind to tie, but too noisy to have lost;
    - `tie` and `too_noisy`, for all rows of a case in which any ties, or any is in doubt.
    """
    timed = rows[rows["competes"] & (rows["time_us"] > 0)]
    timed = timed.sort_values("time_us", kind="stable")
    case_numbers = timed["case_id"].factorize()[0]
    by_case = timed.groupby(case_numbers)
    best_us, best_high_us = (by_case[c].transform("first") for c in ("time_us", "time_high_us"))
    ratio = timed["time_us"] / best_us
    tied, in_doubt = closeness(ratio, timed["time_low_us"] <= best_high_us)
    return timed.assign(
        place=by_case.cumcount(),
        ratio=ratio,
        at_top=tied | in_doubt,
        in_doubt=in_doubt,
        tie=tied.groupby(case_numbers).transform("sum") > 1,
        too_noisy=in_doubt.groupby(case_numbers).transform("any"),
    )


def default_backends(
    cases: Collection[Case], *, slow_to_compile: bool = True, for_ranking: bool = False
) -> list[str]:
    """The backends for the workloads of these cases, when a user names none.

    A suite takes them all. Where someone is waiting, those that compile for seconds at every
    shape are left out. A search for the fastest also leaves out the yardsticks, such as `naive`,
    and the approximate kernels. A specialist is taken only if it can run one of the cases.
    """
    workloads = {case.workload for case in cases}
    return [
        name
        for name, backend in BACKENDS.items()
        if workloads.intersection(backend.workloads)
        and (slow_to_compile or not backend.compile_s)
        and not (for_ranking and (backend.yardstick or backend.approximate))
        and (not backend.specialist or any(backend.call_for(case) for case in cases))
    ]


def known_bugs(suite: Suite) -> KnownBugs:
    bugs: KnownBugs = {}
    for sweep, cases in suite.expanded:
        if not sweep.bug:
            continue
        for case, name in itertools.product(cases, sweep.backends or ()):
            if bugs.setdefault((case.id, choose_backend(name).name), sweep.bug) != sweep.bug:
                raise InputError(
                    f"{suite.name}: two bugs have the case {describe(case)} on {name}; "
                    "give one of them another seed"
                )
    return bugs
