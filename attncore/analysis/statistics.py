"""The one mean and the one tie rule, for the pages, the terminal and advice alike."""

from typing import Any

import numpy as np
import pandas as pd

from attncore.intervals import TARGET
from attncore.result import Status

_TIE_RATIO = 1.02
_MAX_TIE_RATIO = 1.05  # beyond this, overlapping intervals mean noise and not a tie
# A median's interval covers only the noise within a run. Between two runs of one kernel, a GPU's
# clocks and the placement of its memory move the median by more, up to these.
DRIFT_PERCENT = 4.0
DRIFT_FLOOR_US = 0.3


def geometric_mean(ratios: "pd.Series[float]") -> float:
    return float(np.exp(np.log(ratios).mean()))


def geometric_means(ratios: "pd.Series[float]", series: "pd.Series[str]") -> dict[str, float]:
    """By series, largest first."""
    means = ratios.groupby(series, observed=True).agg(geometric_mean).sort_values(ascending=False)
    return {str(name): mean for name, mean in means.items()}


def competes(rows: pd.DataFrame, allow_approximate: bool = False) -> "pd.Series[bool]":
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


def rank(rows: pd.DataFrame, case: str = "case_id") -> pd.DataFrame:
    """The timed rows that compete, fastest first, each with its place in its case.

    The rows need `competes`, `time_us`, `time_low_us`, `time_high_us` and the column `case`,
    which says who competes with whom. This adds:

    - `place`, from 0;
    - `ratio`, the row's time over the winner's;
    - `at_top`, for the winner and those that cannot be told from it;
    - `in_doubt`, for those of them that are too far behind to tie, but too noisy to have lost;
    - `tie` and `too_noisy`, for all rows of a case in which any ties, or any is in doubt.
    """
    timed = rows[rows["competes"] & (rows["time_us"] > 0)]
    timed = timed.sort_values("time_us", kind="stable")
    case_numbers = timed[case].factorize()[0]
    # An imported time has no interval, and `first` would skip to that of the runner-up.
    by_case = timed[["time_us", "time_high_us"]].fillna(0).groupby(case_numbers)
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


def imprecise(rows: Any, clock: str) -> Any:
    """Whether a clock's 95% interval reaches beyond 1% of its median: for one row, or for many."""
    median, low, high = (rows[f"{clock}{part}_us"] for part in ("", "_low", "_high"))
    return (high - median > TARGET * median) | (median - low > TARGET * median)
