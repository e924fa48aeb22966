"""What a reader must know about a set of rows, from their stored columns alone.

What needs a baseline or a clock is in `view_caveats`.
"""

from collections.abc import Iterator

import pandas as pd

from attncore.backends.series import Series
from attncore.caveat import Caveat, detail, warning
from attncore.result import Status

CPU_TIMES = warning("cpu_times")


def caveats_of(rows: pd.DataFrame) -> list[Caveat]:
    return [*_about_accuracy(rows), *_about_backends(rows), *_about_the_run(rows)]


def _about_accuracy(rows: pd.DataFrame) -> Iterator[Caveat]:
    rows = rows[["case_id", "backend", "status", "rel_error", "kv_dtype"]]
    if (rows["status"] == Status.UNCHECKED).any():
        yield warning("unchecked_results")
    approximate = rows[rows["status"] == Status.APPROXIMATE]
    if approximate.empty:
        return
    errors = approximate.groupby("backend", sort=False)["rel_error"].max()
    yield detail("approximate_results", errors=errors.to_dict())
    exact = rows[(rows["status"] == Status.OK) & rows["case_id"].isin(approximate["case_id"])]
    if exact["rel_error"].notna().any():
        yield detail("exact_beside_approximate", error=exact["rel_error"].max())
    if approximate["kv_dtype"].notna().all():
        yield detail("approximate_on_fp8_only")


def _about_backends(rows: pd.DataFrame) -> Iterator[Caveat]:
    """Those whose results could be taken for more than they are."""
    if any(Series.parse(name).base == "sglang" for name in rows["backend"].unique()):
        yield detail("sglang_is_triton")
    ours = (rows["backend"] == "attncore") & (rows["workload"] == "decode")
    on_fp8 = rows.loc[ours, ["kv_dtype", "device_us", "triton"]].dropna()
    if any(version.startswith("3.6.") for version in on_fp8["triton"]):
        yield detail("fp8_decode_on_old_triton")


def _about_the_run(rows: pd.DataFrame) -> Iterator[Caveat]:
    """Times that are not those of an idle GPU, and runs that are unfinished."""
    if (rows["device_type"] == "cpu").any():
        yield CPU_TIMES
    if shared := int(((rows["other_processes"] > 0) & rows["call_us"].notna()).sum()):
        yield warning("shared_card", results=shared)
    runs = rows[["run_id", "label", "suite"]][rows["unfinished"].eq(True)].drop_duplicates()
    for name in runs["label"].fillna(runs["suite"]).fillna(runs["run_id"]):
        yield warning("unfinished_run", run=name)
