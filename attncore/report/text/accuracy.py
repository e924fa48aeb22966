"""Verdicts, and the size of errors, in words."""

import numpy as np
import pandas as pd

from attncore.analysis.accuracy import worst_share
from attncore.analysis.statistics import geometric_means
from attncore.analysis.views import View
from attncore.report import units
from attncore.report.text import Finding, Table
from attncore.report.units import count, listed
from attncore.result import Status

_NO_VERDICT = ("crashed", "timeout", "oom", "unchecked")
_STATUSES = ("ok", "approximate", "wrong", *_NO_VERDICT)


def verdict(rows: pd.DataFrame) -> str:
    counts = rows["status"].value_counts()
    right, wrong = int(counts.get("ok", 0)), int(counts.get("wrong", 0))
    approximate = int(counts.get("approximate", 0))
    checked = count(right + approximate + wrong, "checked result")
    if wrong:
        text = f"{wrong:,} of {checked} wrong: {_who(rows, 'wrong')}."
    elif approximate:
        text = f"{right:,} of {checked} correct, and {approximate:,} approximate by design."
    elif right:
        text = f"{right:,} of {checked} correct."
    else:
        text = "No result was checked."
    others = [f"{counts[s]:,} {s} ({_who(rows, s)})" for s in _NO_VERDICT if s in counts]
    return f"{text} Also {', '.join(others)}." if others else text


def _who(rows: pd.DataFrame, status: str) -> str:
    return listed(list(rows.loc[rows["status"] == status, "backend"].unique()), most=4)


def speed_finding(view: View) -> Finding:
    """What the fastest correct results cost in accuracy, and whether a wrong one beats them."""
    rows = view.rows.assign(share=worst_share(view.rows))
    rows = rows[rows["share"].notna() & (rows["time_us"] > 0)].sort_values("time_us")
    fastest = rows[rows["status"] == "ok"].drop_duplicates("case_id")
    if fastest.empty:
        return Finding("No exact, correct result here has both a measured error and a time.")
    to_beat_us = rows["case_id"].map(fastest.set_index("case_id")["time_us"])
    tempting = rows[(rows["status"] == "wrong") & (rows["time_us"] < to_beat_us)]
    beaten = units.count(tempting["case_id"].nunique(), "case")
    return Finding(
        f"The fastest exact, correct kernel of each case has at most "
        f"{units.share(fastest['share'].max())} of the allowed error.",
        f"A wrong result is faster still in {beaten}." if len(tempting) else "",
    )


def bounds_finding(view: View) -> Finding:
    """How near correct results come to their bounds, and which wrong ones are within them."""
    rows = view.rows.assign(share=worst_share(view.rows))
    correct = rows[rows["status"] == Status.OK].nlargest(1, "share").dropna(subset="share")
    sentence = "No exact, correct result here has a measured error."
    for series, share in correct[["series", "share"]].to_numpy():
        sentence = (
            f"Among correct results, the largest error is {units.share(share)} of what is "
            f"allowed, from {series}."
        )
    within = rows[(rows["status"] == Status.WRONG) & (rows["share"] <= 1)]
    if within.empty:
        return Finding(sentence)
    results, names = count(len(within), "wrong result"), listed(list(within["series"].unique()), 4)
    return Finding(sentence, f"{results} ({names}) passed this bound and failed another check.")


def approximate_finding(view: View, rows: pd.DataFrame) -> Finding:
    """`rows` are from `against_exact`. The error also covers cases that no exact kernel ran."""
    approximate = rows[rows["status"] == Status.APPROXIMATE]
    gains = geometric_means(approximate["gain"], approximate["series"])
    (best, gain), *others = gains.items()
    own = approximate[approximate["series"] == best]
    is_its_own = (view.rows["status"] == Status.APPROXIMATE) & (view.rows["series"] == best)
    errors = view.rows.loc[is_its_own, "rel_error"].dropna()
    of_all = f", and the error its largest in {len(errors):,}" if len(errors) > len(own) else ""
    exact_error = rows.loc[rows["status"] == Status.OK, "rel_error"].max()
    rest = ", ".join(f"{series} {units.times(gain)}" for series, gain in others)
    return Finding(
        f"{best} runs at {units.times(gain)} the speed of the best exact kernel, "
        f"and is up to {units.share(errors.max())} off."
    ).with_details(
        f"The speed is its average over {units.count(len(own), 'case')}{of_all}.",
        f"Exact kernels are up to {units.share(exact_error)} off.",
        f"The other approximate kernels, each on the cases that it ran: {rest}." if rest else "",
    )


def status_table(view: View) -> Table:
    """A line for each series: its count of each status, and its largest error."""
    rows = view.rows
    counts = rows.groupby(["series", "status"], observed=True).size().unstack(fill_value=0)
    counts = counts[sorted(counts, key=lambda status: [*_STATUSES, status].index(status))]
    worst = worst_share(rows).groupby(rows["series"], observed=True).max()
    lines = [
        [str(series), *(f"{n:,}" if n else "–" for n in line), _largest(worst[series])]
        for series, *line in counts.itertuples()
    ]
    return Table(lines, ["backend", *counts.columns, "largest error ÷ allowed"], True)


def _largest(share: float) -> str:
    return "NaN or Inf" if share == np.inf else units.times(share)
