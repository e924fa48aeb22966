"""Results that are not exact."""

from collections.abc import Iterator

import pandas as pd

from attncore.caveat import Caveat, detail, warning
from attncore.result import Status


def find(rows: pd.DataFrame) -> Iterator[Caveat]:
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
