"""Rates and speedups. Only a row that passed its checks gets a speedup."""

import numpy as np
import pandas as pd

from attncore.analysis.dimensions import cases_of
from attncore.cases.build import full_window
from attncore.cases.work import theoretical_speedup
from attncore.cases.workloads import TILED
from attncore.result import PASSED


def with_speedups(
    frame: pd.DataFrame, clock: str = "device", baseline: "pd.Series[bool] | None" = None
) -> pd.DataFrame:
    """Adds `time_us`, `time_low_us`, `time_high_us`, `tflops`, `gbps`, `speedup`, `speedup_low`,
    `speedup_high`, the `baseline_case_id` that these are against, and `theoretical_speedup`.

    `baseline` marks the rows to compare with, so that all rows of a case have one denominator.
    Without it each run has its own, and speedups from different runs must not be ranked together.
    A sliding-tile case is compared with the baseline on its full window.
    """
    time, low, high = (frame[f"{clock}{part}_us"] for part in ("", "_low", "_high"))
    passed = frame["status"].isin(PASSED) & (time > 0)
    keys = ["device", "case_id"]
    if baseline is None:
        baseline, keys = frame["backend"] == frame["baseline"], ["run_id", *keys]
    is_baseline = passed & baseline
    bases = frame.loc[is_baseline, keys].assign(
        base=time[is_baseline], low=low[is_baseline], high=high[is_baseline]
    )
    dense_ids, theory = _video_references(frame)
    wanted = frame[keys].assign(case_id=dense_ids)
    base = wanted.merge(bases.drop_duplicates(keys), how="left", on=keys).set_index(frame.index)
    itself = is_baseline & (dense_ids == frame["case_id"])
    speedup = (base["base"] / time).where(passed)
    return frame.assign(
        time_us=time,
        time_low_us=low,
        time_high_us=high,
        tflops=frame["flops"] / time / 1e6,
        gbps=frame["bytes"] / time / 1e3,
        speedup=speedup,
        speedup_low=(base["low"] / high).where(passed).mask(itself, 1.0),
        speedup_high=(base["high"] / low).where(passed).mask(itself, 1.0),
        baseline_case_id=dense_ids,
        theoretical_speedup=theory,
    )


def _video_references(frame: pd.DataFrame) -> tuple["pd.Series[str]", "pd.Series[float]"]:
    """For each row, the id of the case that it is compared on, and its theoretical speedup."""
    ids, is_tiled = frame["case_id"], frame["workload"].isin(TILED)
    if not is_tiled.any():
        return ids, pd.Series(np.nan, index=frame.index)
    cases = cases_of(frame[is_tiled])
    # Any window that covers the canvas is a full one, so a run may spell it in its own way.
    spelt = {full_window(case): name for name, case in cases.items() if not case.sparse}
    spelt |= {case: name for name, case in cases.items() if case == full_window(case)}
    dense = {n: spelt.get(full_window(case), "") for n, case in cases.items() if case.sparse}
    theory = {name: theoretical_speedup(case) for name, case in cases.items()}
    return ids.map(dense).fillna(ids), ids.map(theory).astype(float)
