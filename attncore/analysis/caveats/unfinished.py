"""Runs that are in progress, or were cut short."""

from collections.abc import Iterator

import pandas as pd

from attncore.caveat import Caveat, warning


def find(rows: pd.DataFrame) -> Iterator[Caveat]:
    cut_short = rows.loc[
        rows["unfinished"].eq(True), ["run_id", "label", "suite"]
    ].drop_duplicates()
    for run in cut_short["label"].fillna(cut_short["suite"]).fillna(cut_short["run_id"]):
        yield warning("unfinished_run", run=run)
