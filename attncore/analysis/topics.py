"""The Overview's topics: the parts of some runs that each deserve a finding of their own."""

from collections.abc import Sequence
from dataclasses import dataclass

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


def topics_of(runs: Sequence[Run]) -> list[Topic]:
    """Several runs are pooled, on the device that has most of their rows.

    A pool leaves out users' own masks and the invariant modes, which are not plain attention.
    A grid times only what an engine offers for one model, which can be a few of the kernels that
    take a case. So a pool has only those of its cases that our own kernel ran too.
    """
    frame = load_frame(runs)
    if len(runs) > 1:
        is_special = frame["functions_sha256"].notna() | frame["batch_invariant"].eq(True)
        is_grid = frame["suite"] == SUITE_NAME
        with_ours = frame.loc[is_grid & (frame["backend"] == "attncore"), "case_id"]
        frame = frame[~is_special & (~is_grid | frame["case_id"].isin(with_ours))]
        frame = frame[frame["device"] == frame["device"].mode()[0]]
    topics = []
    for (_, workload), view in split_views(frame).items():
        by_kind = [Topic(part, workload, kind) for kind, part in view.by_kind.items()]
        topics += by_kind or [Topic(view, workload)]
    return sorted(topics, key=lambda topic: [*CaseKind, None].index(topic.kind))
