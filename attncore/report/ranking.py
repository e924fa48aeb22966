"""Who wins a case, and who is ahead over many. `selection` says which rows take part."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from attncore.report import fields
from attncore.report.frames import View
from attncore.selection import rank


def contests(view: View) -> pd.DataFrame:
    """For each case: the winner's row, `runner_up`, `margin` (a ratio of times) and `tie`."""
    ranked = _ranked(view)
    first = ranked[ranked["place"] == 0].set_index("case_id")
    second = ranked[ranked["place"] == 1].set_index("case_id").reindex(first.index)
    return first.assign(runner_up=second["series"], margin=second["ratio"])


def wins(view: View) -> tuple[pd.DataFrame, int]:
    """For each series, the cases that it wins `alone` and `tied`; and how many had a contest."""
    ranked = _ranked(view)
    contested = ranked[ranked.duplicated("case_id", keep=False)]
    top = contested[contested["at_top"]]
    counts = top.assign(alone=~top["tie"], tied=top["tie"]).groupby("series", observed=True)
    return counts[["alone", "tied"]].sum(), contested["case_id"].nunique()


def _ranked(view: View) -> pd.DataFrame:
    names = ["case_id", "series", "measurement_id", "competes", "precision", "rel_error"]
    return rank(view.rows[[*names, "time_us", "time_low_us", "time_high_us"]])


@dataclass(frozen=True)
class MeanRanking:
    """Geometric means of speedups, all over the same cases."""

    rows: pd.DataFrame  # those that enter the means
    means: dict[str, float]  # by series, best first
    cases: int
    left_out: dict[str, int]  # series with too few cases to join, and how many each has


def mean_ranking(view: View) -> MeanRanking:
    """Ranks the series by their mean speedup over the cases that they share.

    A series that would cut those cases to under half is left out, and not averaged apart.
    """
    rated = view.rows[view.rows["competes"] & (view.rows["speedup"] > 0)]
    case_numbers, distinct = pd.factorize(rated["case_id"])
    counts = rated["series"].value_counts()
    shared, members, left_out = np.ones(len(distinct), dtype=bool), [], {}
    for series, count in counts[counts > 0].items():
        has = np.zeros_like(shared)
        has[case_numbers[(rated["series"] == series).to_numpy()]] = True
        if 2 * (shared & has).sum() >= counts.max():
            shared &= has
            members.append(series)
        else:
            left_out[str(series)] = int(count)
    rows = rated[shared[case_numbers] & rated["series"].isin(members)]
    logs = rows["speedup"].apply(np.log).groupby(rows["series"], observed=True).mean()
    means = {str(s): float(np.exp(log)) for s, log in logs.sort_values(ascending=False).items()}
    return MeanRanking(rows, means, int(shared.sum()), left_out)


def ranking_caption(view: View, result: MeanRanking) -> str:
    from_all = f" of {len(view.cases):,}" if result.cases < len(view.cases) else ""
    cases = f"{result.cases:,}{from_all} {'case' if len(view.cases) == 1 else 'cases'}"
    varied = fields.swept(result.rows)
    lost = [f for f in view.swept if result.rows[fields.column(f)].nunique() == 1]
    only = ", ".join(fields.setting(f, fields.values_of(result.rows, f)[0]) for f in lost)
    text = f"Bars: geometric mean over the {cases} that all of these ran correctly"
    text += f" (only {only})." if only else "."
    if varied:
        text += f" Dots: cases, which differ in {fields.listed(list(map(fields.name, varied)), 8)}."
    if result.left_out:
        few = ", ".join(f"{series} ({count:,})" for series, count in result.left_out.items())
        text += f" Too few cases in common: {few}."
    return text
