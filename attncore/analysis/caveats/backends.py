"""Backends whose results could be taken for more than they are."""

from collections.abc import Iterator

import pandas as pd

from attncore.backends.series import Series
from attncore.caveat import Caveat, detail
from attncore.result import Status


def find(rows: pd.DataFrame) -> Iterator[Caveat]:
    installed = rows["backend"][rows["status"] != Status.UNAVAILABLE].unique()
    if any(Series.parse(name).base == "sglang" for name in installed):
        yield detail("sglang_is_triton")
    ours = (rows["backend"] == "attncore") & (rows["workload"] == "decode")
    on_fp8 = rows.loc[ours, ["kv_dtype", "device_us", "triton"]].dropna()
    if any(version.startswith("3.6.") for version in on_fp8["triton"]):
        yield detail("fp8_decode_on_old_triton")
