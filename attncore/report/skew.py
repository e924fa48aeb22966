"""What it costs a decode kernel that the requests of a batch differ in length."""

import numpy as np
import pandas as pd

from attncore.report import units
from attncore.report.conclusions import Finding, not_averaged
from attncore.report.frames import View
from attncore.report.ranking import Means, shared_means
from attncore.store.schema import CASE_COLUMNS

_MAX_WORK_RATIO = 1.5  # further apart, a kernel's fixed costs would pass for a cost of skew
CAPTION = (
    "Each dot is a batch of uneven lengths: its time per token read, over the same backend's on a "
    "batch of equal lengths. The two batches differ in nothing else, and hold the same number of "
    f"tokens within {_MAX_WORK_RATIO}×. Bars are geometric means."
)
_LENGTHS = ("lengths", "kv_len", "min_len", "median_len", "len_sigma", "seed")


def skew_costs(view: View) -> Means:
    """The uneven results that have an equal twin, with `skew_cost`."""
    rows = view.rows[view.rows["competes"] & (view.rows["time_us"] > 0) & (view.rows["flops"] > 0)]
    same = ["run_id", "backend", *(name for name in CASE_COLUMNS if name not in _LENGTHS)]
    shapes = rows[same].astype(str).groupby(same, dropna=False).ngroup()
    work = pd.DataFrame({"shape": shapes, "flops": rows["flops"], "time": rows["time_us"]})
    uneven = work[rows["uneven"]].reset_index(names="row")
    pairs = uneven.merge(work[~rows["uneven"]], on="shape", suffixes=("", "_equal"))
    work_ratio = pairs["flops"] / pairs["flops_equal"]
    pairs["apart"] = np.maximum(work_ratio, 1 / work_ratio)
    pairs["cost"] = pairs["time"] / pairs["time_equal"] / work_ratio
    nearest = pairs[pairs["apart"] <= _MAX_WORK_RATIO].sort_values("apart").drop_duplicates("row")
    return shared_means(rows.assign(skew_cost=nearest.set_index("row")["cost"]), "skew_cost")


def skew_finding(costs: Means) -> Finding:
    (worst, most), *others = costs.means.items()
    sentence = f"On uneven lengths, {worst} takes {units.times(most)} as long per token"
    if others:
        best, least = others[-1]
        sentence += f"; {best} copes best, at {units.times(least)}"
    batches = "1 batch" if costs.cases == 1 else f"{costs.cases:,} batches"
    return Finding(f"{sentence}.").with_details(
        f"Each backend is set against itself on equal lengths, over {batches}.",
        "Lower is better, but one that loses little can still be slow on both.",
        not_averaged(costs.left_out),
    )
