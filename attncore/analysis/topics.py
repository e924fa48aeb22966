"""The Overview's topics: the parts of some runs that each deserve a finding of their own."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from attncore.analysis.kinds import CaseKind
from attncore.analysis.views import View, load_frame, split_views
from attncore.store.run_file import Run
from attncore.traffic.grid import SUITE_NAME


@dataclass(frozen=True)
class Topic:
    """Every row of one workload on one device, or for serving, of one kind of case."""

    view: View
    workload: str
    kind: CaseKind | None = None


def on_a_grid_without_ours(rows: pd.DataFrame) -> "pd.Series[bool]":
    """A grid times only what an engine offers for one model, which can be a few of the kernels that
    take a case. Those of its cases that our own kernel ran have the most rivals."""
    is_grid = rows["suite"] == SUITE_NAME
    with_ours = rows.loc[is_grid & (rows["backend"] == "attncore"), "case_id"]
    return is_grid & ~rows["case_id"].isin(with_ours)


def topics_of(runs: Sequence[Run]) -> list[Topic]:
    """Several runs are pooled, on the device that has most of their rows.

    A pool leaves out users' own masks and the invariant modes, which are not plain attention, and
    the cases of grids that had few rivals.
    """
    frame = load_frame(runs)
    if len(runs) > 1:
        is_special = frame["functions_sha256"].notna() | frame["batch_invariant"].eq(True)
        frame = frame[~is_special & ~on_a_grid_without_ours(frame)]
        frame = frame[frame["device"] == frame["device"].mode()[0]]
    topics = []
    for (_, workload), view in split_views(frame).items():
        by_kind = [Topic(part, workload, kind) for kind, part in view.by_kind.items()]
        topics += by_kind or [Topic(view, workload)]
    return sorted(topics, key=lambda topic: [*CaseKind, None].index(topic.kind))
