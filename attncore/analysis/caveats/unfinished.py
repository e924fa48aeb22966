"""Runs that are in progress, or were cut short."""

from collections.abc import Iterator

import pandas as pd

from attncore.caveat import Caveat, warning


def find(rows: pd.DataFrame) -> Iterator[Caveat]:
    runs = rows[["run_id", "label", "suite"]][rows["unfinished"].eq(True)].drop_duplicates()
    for name in runs["label"].fillna(runs["suite"]).fillna(runs["run_id"]):
        yield warning("unfinished_run", run=name)
