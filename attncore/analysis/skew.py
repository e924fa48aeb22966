"""What it costs a decode kernel that the requests of a batch differ in length."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from attncore.analysis.statistics import geometric_means
from attncore.analysis.views import View
from attncore.store.schema import CASE_COLUMNS

MAX_WORK_RATIO = 1.5  # further apart, a kernel's fixed costs would pass for a cost of skew
_LENGTHS = ("lengths", "kv_len", "min_len", "median_len", "len_sigma", "seed")


@dataclass(frozen=True)
class SkewCosts:
    """A backend is set against itself, so no batch is left out because another lacks it."""

    rows: pd.DataFrame  # the uneven results that have an equal twin, with `skew_cost`
    means: dict[str, float]  # by series, largest first, each over its own batches

    @property
    def batches(self) -> Counter[str]:
        """How many each series has."""
        return Counter(self.rows["series"])


def skew_costs(view: View) -> SkewCosts:
    rows = view.rows[view.rows["competes"] & (view.rows["time_us"] > 0) & (view.rows["flops"] > 0)]
    same = ["run_id", "backend", *(name for name in CASE_COLUMNS if name not in _LENGTHS)]
    shapes = rows[same].astype(str).groupby(same, dropna=False).ngroup()
    work = pd.DataFrame({"shape": shapes, "flops": rows["flops"], "time": rows["time_us"]})
    uneven = work[rows["uneven"]].reset_index(names="row")
    pairs = uneven.merge(work[~rows["uneven"]], on="shape", suffixes=("", "_equal"))
    work_ratio = pairs["flops"] / pairs["flops_equal"]
    pairs["apart"] = np.maximum(work_ratio, 1 / work_ratio)
    pairs["cost"] = pairs["time"] / pairs["time_equal"] / work_ratio
    nearest = pairs[pairs["apart"] <= MAX_WORK_RATIO].sort_values("apart").drop_duplicates("row")
    costs = rows.assign(skew_cost=nearest.set_index("row")["cost"]).dropna(subset="skew_cost")
    return SkewCosts(costs, geometric_means(costs["skew_cost"], costs["series"]))
