"""Which series give a request the same bits in any batch, and what their invariant modes cost."""

from dataclasses import dataclass, replace

import pandas as pd

from attncore.analysis.dimensions import cases_of
from attncore.analysis.views import View


@dataclass(frozen=True)
class Invariance:
    series: str
    by_default: "pd.Series[bool]"  # for each case in which it was tried
    in_its_mode: "pd.Series[bool]"
    costs: "pd.Series[float]"  # its mode's time over its usual one, in each case that has both


def invariance_of(view: View) -> list[Invariance]:
    rows = view.rows.assign(asked=view.rows["batch_invariant"].eq(True))
    timed = rows[rows["competes"] & (rows["time_us"] > 0)]
    usual_ids = {
        case_id: replace(case, batch_invariant=False).id
        for case_id, case in cases_of(timed[timed["asked"]]).items()
    }
    # A time is set only against one of its own run.
    in_mode = timed[timed["asked"]].assign(case_id=timed["case_id"].map(usual_ids))
    pairs = in_mode.astype({"case_id": str}).merge(timed, on=["run_id", "series", "case_id"])
    costs = pairs["time_us_x"] / pairs["time_us_y"]
    found = []
    for series, own in rows.dropna(subset="batch_invariant_result").groupby(
        "series", observed=True
    ):
        same, asked = own["batch_invariant_result"].astype(bool), own["asked"]
        found.append(
            Invariance(str(series), same[~asked], same[asked], costs[pairs["series"] == series])
        )
    return found
