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
