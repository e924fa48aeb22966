"""Backends whose results could be taken for more than they are."""

from collections.abc import Iterator

import pandas as pd

from attncore.backends.series import Series
from attncore.caveat import Caveat, detail
from attncore.result import NOT_RUN


def find(rows: pd.DataFrame) -> Iterator[Caveat]:
    ran = rows["backend"][~rows["status"].isin(NOT_RUN)].unique()
    if any(Series.parse(name).base == "sglang" for name in ran):
        yield detail("sglang_is_triton")
