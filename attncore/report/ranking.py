"""Who wins a case, and who is ahead over many. `selection` says which rows take part."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd

from attncore.report import fields
from attncore.report.compare import DRIFT_PERCENT
from attncore.report.frames import View
from attncore.selection import closeness, rank

_TIMES = ("time_us", "time_low_us", "time_high_us")
# An interval covers only the noise within its run, so against another run it is this much wider.
_DRIFT = 1 + DRIFT_PERCENT / 100


def contests(view: View) -> pd.DataFrame:
    """For each case: the winner's row, with `tie`, `too_noisy`, its `margin` (a ratio of times)
    over the runner-up, and `rival`: the fastest series that it cannot be told from, if any."""
    ranked = _ranked(view)
    first = ranked[ranked["place"] == 0].set_index("case_id")
    second = ranked[ranked["place"] == 1].set_index("case_id")
    # A case that is too noisy names the series that makes it so, even if a nearer one ties.
    close = ranked["in_doubt"] | (ranked["at_top"] & ~ranked["too_noisy"] & (ranked["place"] > 0))
    rivals = ranked[close].drop_duplicates("case_id").set_index("case_id")
    return first.assign(margin=second["ratio"], rival=rivals["series"])


@dataclass(frozen=True)
class Wins:
    """The cases with at least two results to compare. One that is too noisy counts for nobody."""

    alone: dict[str, int]  # by series, most first
    tied: dict[str, int]
    contested: int
    too_noisy: int


@lru_cache(maxsize=8)
def wins(view: View) -> Wins:
    ranked = _ranked(view)
    top = ranked[ranked["at_top"] & ranked.duplicated("case_id", keep=False)]
    called = top[~top["too_noisy"]]
    contested = top["case_id"].nunique()
    return Wins(
        _counts(called.loc[~called["tie"], "series"]),
        _counts(called.loc[called["tie"], "series"]),
        contested,
        contested - called["case_id"].nunique(),
    )


@lru_cache(maxsize=4)
def _ranked(view: View) -> pd.DataFrame:
    names = ["case_id", "series", "measurement_id", "competes", "precision", "rel_error"]
    rows = view.rows[[*names, "run_id", *_TIMES]]
    if rows["run_id"].nunique() > 1:
        winners_run = rank(rows).drop_duplicates("case_id").set_index("case_id")["run_id"]
        same_run = rows["run_id"] == rows["case_id"].map(winners_run)
        low = rows["time_low_us"]
        rows = rows.assign(time_low_us=low.where(same_run, low / _DRIFT))
    return rank(rows)


def _counts(series: "pd.Series[str]") -> dict[str, int]:
    return {str(name): int(count) for name, count in series.value_counts().items() if count}


@dataclass(frozen=True)
class Means:
    """Geometric means of one column, all over the same cases."""

    rows: pd.DataFrame  # those that enter the means
    means: dict[str, float]  # by series, largest first
    cases: int
    left_out: dict[str, int]  # series with too few cases to join, and how many each has


def shared_means(rows: pd.DataFrame, column: str) -> Means:
    """A series that would cut the shared cases to under half is left out, not averaged apart."""
    usable = (rows[column] > 0).to_numpy()
    case_numbers, distinct = pd.factorize(rows["case_id"])
    counts = _counts(rows["series"][usable])
    shared, members, left_out = np.ones(len(distinct), dtype=bool), [], {}
    for series, count in counts.items():
        has = np.zeros_like(shared)
        has[case_numbers[usable & (rows["series"] == series).to_numpy()]] = True
        if 2 * (shared & has).sum() >= max(counts.values()):
            shared &= has
            members.append(series)
        else:
            left_out[series] = count
    kept = rows[usable & shared[case_numbers] & rows["series"].isin(members).to_numpy()]
    means = geometric_means(kept[column], kept["series"])
    return Means(kept, means, int(shared.sum()) if members else 0, left_out)


def geometric_means(values: "pd.Series[float]", series: "pd.Series[str]") -> dict[str, float]:
    """By series, largest first."""
    logs = values.apply(np.log).groupby(series, observed=True).mean().sort_values(ascending=False)
    return {str(name): float(np.exp(log)) for name, log in logs.items()}


@lru_cache(maxsize=8)
def mean_ranking(view: View) -> Means:
    """Ranks the series by their mean speedup over the cases that they share."""
    return shared_means(view.filtered(view.rows["competes"]).rows, "speedup")


@dataclass(frozen=True)
class Place:
    """Series whose means cannot be told from that of the first of them."""

    series: list[str]
    in_doubt: list[str]  # those of them that do not tie, but are too noisy to have lost


@lru_cache(maxsize=8)
def places(view: View) -> list[Place]:
    """The mean ranking, best first, with ties decided as they are for a single case."""
    result = mean_ranking(view)
    rows = result.rows
    below, above = (
        geometric_means(rows[end] / rows["time_us"], rows["series"]) for end in _TIMES[1:]
    )
    runs = rows.groupby("series", observed=True)["run_id"].unique().map(set).to_dict()
    found, waiting = [], list(result.means)
    while waiting:
        first, *rest = waiting
        place = Place([first], [])
        for series in rest:
            ratio = result.means[first] / result.means[series]
            drift = 1 if runs[series] == runs[first] else _DRIFT
            tied, in_doubt = closeness(ratio, ratio * below[series] <= above[first] * drift)
            if tied or in_doubt:
                place.series.append(series)
            if in_doubt:
                place.in_doubt.append(series)
        found.append(place)
        waiting = [series for series in rest if series not in place.series]
    return found


def shared_settings(view: View, result: Means) -> str:
    """The settings that vary in the view, but not among the cases behind its means."""
    lost = [f for f in view.swept if result.rows[fields.column(f)].nunique() == 1]
    settings = (fields.setting(f, fields.values_of(result.rows, f)[0]) for f in lost)
    return ", ".join(text if text.startswith("no") else f"only {text}" for text in settings)


def ranking_caption(view: View, result: Means) -> str:
    from_all = f" of {len(view.cases):,}" if result.cases < len(view.cases) else ""
    cases = f"{result.cases:,}{from_all} {'case' if len(view.cases) == 1 else 'cases'}"
    only = shared_settings(view, result)
    text = f"Bars: geometric mean over the {cases} that all of these ran correctly"
    text += f" ({only})." if only else "."
    if varied := fields.swept(result.rows):
        text += f" Dots: cases, which differ in {fields.listed(list(map(fields.name, varied)), 8)}."
    if result.left_out:
        few = ", ".join(f"{series} ({count:,})" for series, count in result.left_out.items())
        text += f" Too few cases in common: {few}."
    return text
