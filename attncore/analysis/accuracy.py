"""Errors against what is allowed, and what speed costs in accuracy."""

import numpy as np
import pandas as pd

from attncore.analysis.views import View
from attncore.result import FAILURES, PASSED, TENSOR_NAMES, Status


def error_share(rows: pd.DataFrame, tensor: str) -> "pd.Series[float]":
    """The error over its bound; infinite for a wrong result whose error is NaN."""
    error, bound = rows[f"{tensor}_rel_error"], rows[f"{tensor}_rel_bound"]
    return (error / bound).mask(error.isna() & bound.notna() & (rows["status"] == "wrong"), np.inf)


def worst_share(rows: pd.DataFrame) -> "pd.Series[float]":
    return pd.concat([error_share(rows, tensor) for tensor in TENSOR_NAMES], axis=1).max(axis=1)


def failing_cases_first(view: View) -> list[str]:
    """Case ids."""
    failed = (view.rows.loc[view.rows["status"] == status, "case_id"] for status in FAILURES)
    return list(pd.concat([*failed, view.cases["case_id"]]).unique())


def against_exact(view: View) -> pd.DataFrame:
    """The results of cases with both kinds of kernel, with `gain` over the fastest exact one."""
    rows = view.rows[view.rows["status"].isin(PASSED) & (view.rows["time_us"] > 0)]
    rows = rows[rows["case_id"].isin(rows.loc[rows["status"] == Status.APPROXIMATE, "case_id"])]
    exact_us = rows["time_us"].where(rows["status"] == Status.OK).groupby(rows["case_id"])
    rows = rows.assign(gain=exact_us.transform("min") / rows["time_us"])
    return rows.dropna(subset=["gain", "rel_error"])
