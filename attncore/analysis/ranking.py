"""Who wins a case, and who is ahead over many. `statistics` says which rows take part."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from attncore.analysis.statistics import DRIFT_PERCENT, closeness, geometric_means, rank
from attncore.analysis.views import View, series_of
from attncore.backends.series import Series

_TIMES = ("time_us", "time_low_us", "time_high_us")
# An interval covers only the noise within its run, so against another run it is this much wider.
_DRIFT = 1 + DRIFT_PERCENT / 100


@lru_cache(maxsize=4)
def contests(view: View) -> pd.DataFrame:
    """For each case: the winner's row, with `tie`, `too_noisy`, its `margin` (a ratio of times)
    over the `runner_up`, and `rival`: the fastest series that it cannot be told from, if any."""
    ranked = _ranked(view)
    first = ranked[ranked["place"] == 0].set_index("case_id")
    second = ranked[ranked["place"] == 1].set_index("case_id")
    # A case that is too noisy names the series that makes it so, even if a nearer one ties.
    close = ranked["in_doubt"] | (ranked["at_top"] & ~ranked["too_noisy"] & (ranked["place"] > 0))
    rivals = ranked[close].drop_duplicates("case_id").set_index("case_id")
    return first.assign(margin=second["ratio"], runner_up=second["series"], rival=rivals["series"])


def tuning_contests(view: View) -> Iterator[pd.DataFrame]:
    """For each user's kernel that ran with several options, the `contests` among those alone."""
    kernels = defaultdict(list)
    for name in view.rows["backend"].unique():
        if (series := Series.parse(name)).is_kernel:
            kernels[series.base].append(name)
    for names in kernels.values():
        if len(names) > 1:
            yield contests(view.filtered(view.rows["backend"].isin(names)))


@dataclass(frozen=True)
class Wins:
    """The cases with at least two results to compare. One that is too noisy counts for nobody."""

    alone: Counter[str]  # by series, most first
    tied: Counter[str]
    ran: Counter[str]
    contested: int
    too_noisy: int

    @property
    def leaders(self) -> list[str]:
        """The series that are at the top most often, and of those, alone there most often."""
        at_top = self.alone + self.tied
        scores = {series: (cases, self.alone[series]) for series, cases in at_top.items()}
        return [series for series, score in scores.items() if score == max(scores.values())]


@lru_cache(maxsize=8)
def wins(view: View) -> Wins:
    ranked = _ranked(view)
    return _count_wins(ranked[ranked.duplicated("case_id", keep=False)])


def _count_wins(ranked: pd.DataFrame) -> Wins:
    called = ranked[ranked["at_top"] & ~ranked["too_noisy"]]
    return Wins(
        _counts(called.loc[~called["tie"], "series"]),
        _counts(called.loc[called["tie"], "series"]),
        _counts(ranked["series"]),
        ranked["case_id"].nunique(),
        ranked.loc[ranked["too_noisy"], "case_id"].nunique(),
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


def _counts(series: "pd.Series[str]") -> Counter[str]:
    return Counter({str(name): int(n) for name, n in series.value_counts().items() if n})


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


def leads_on_more_cases(view: View) -> dict[str, tuple[float, int]]:
    """For each rival with which the leader shares more cases than the means have: the leader's
    mean speed against it over all of those, and their number."""
    result, rows = mean_ranking(view), view.rows[view.rows["competes"]]
    if result.cases == len(view.cases):
        return {}
    leader, *rivals = result.means
    leads = {}
    for rival in rivals:
        pair = shared_means(rows[rows["series"].isin([leader, rival])], "speedup")
        if pair.cases > result.cases:
            leads[rival] = pair.means[leader] / pair.means[rival], pair.cases
    return leads


def means_cover_every_contest(view: View) -> bool:
    result = mean_ranking(view)
    return len(result.means) > 1 and result.cases >= wins(view).contested


def leaders(view: View) -> list[str]:
    """By the means, or if those leave out a case that has rivals, by the cases won."""
    return places(view)[0].series if means_cover_every_contest(view) else wins(view).leaders


def on_the_call_clock(view: View) -> View | None:
    """The same rows for ranking by call time, if launch costs could change their order."""
    rows = view.rows
    if view.clock != "device" or not rows["host_bound"].any():
        return None
    times = {f"time{end}_us": rows[f"call{end}_us"] for end in ("", "_low", "_high")}
    # The baseline may be filtered out, but its own time cancels between any two series.
    speedup = rows["speedup"] * rows["time_us"] / rows["call_us"]
    return View(rows.assign(speedup=speedup, **times), view.baseline, "call")


def top_on_the_call_clock(view: View) -> Place | None:
    """The first place as the call clock has it, if none of the present leaders is in it."""
    by_call = places(calls) if (calls := on_the_call_clock(view)) else []
    if not by_call or set(by_call[0].series) & set(places(view)[0].series):
        return None
    return by_call[0]


@dataclass(frozen=True)
class Standings:
    """Every series against the fastest other one, on every case that it ran."""

    view: View  # with its runs pooled
    rows: pd.DataFrame  # one for each case and series, with that `rival` and the `lead` over it
    means: dict[str, float]  # of the leads, each over its series' own cases
    wins: Wins


def standings(view: View) -> Standings:
    """Only times of one run are compared. Of a case in several runs, a series' worst counts."""
    rows = view.rows.assign(series=series_of(view.rows, pooled=True))
    timed = rows[["case_id", "series", "competes", *_TIMES]]
    ranked = rank(timed.assign(contest=rows["run_id"] + rows["case_id"]), "contest")
    first, second = (ranked[ranked["place"] == place].set_index("contest") for place in (0, 1))
    contest, has_won = ranked["contest"], ranked["place"] == 0
    lead = (1 / ranked["ratio"]).mask(has_won, contest.map(second["ratio"]))
    rival = contest.map(first["series"]).mask(has_won, contest.map(second["series"]))
    ranked = ranked.assign(lead=lead, rival=rival).dropna(subset="lead")
    ranked = ranked.sort_values("lead").drop_duplicates(["case_id", "series"])
    means = geometric_means(ranked["lead"], ranked["series"])
    counted = rows.loc[ranked.index].assign(lead=ranked["lead"], rival=ranked["rival"])
    return Standings(replace(view, rows=rows), counted, means, _count_wins(ranked))


@lru_cache(maxsize=8)
def best_window(view: View) -> dict[Any, Any] | None:
    """The row of a sliding-tile case with the largest speedup."""
    rows = view.rows
    speedups = rows["speedup"].where(rows["competes"] & (rows["theoretical_speedup"] > 1))
    return rows.iloc[speedups.argmax()].to_dict() if speedups.notna().any() else None
