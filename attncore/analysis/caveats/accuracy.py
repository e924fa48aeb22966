"""Results that are not exact."""

from collections.abc import Iterator

import pandas as pd

from attncore.caveat import Caveat, detail


def find(rows: pd.DataFrame) -> Iterator[Caveat]:
    approximate = rows[rows["status"] == "approximate"]
    if len(approximate):
        errors = approximate.groupby("backend", sort=False)["rel_error"].max()
        yield detail("approximate_results", errors=errors.to_dict())
