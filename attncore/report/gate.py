"""What `--strict` refuses: every way for a run or a comparison to pass without having looked."""

from collections import Counter
from collections.abc import Callable, Collection

import pandas as pd

from attncore.backends.table import BACKENDS
from attncore.cases.suite import built_in_suites, load_suite
from attncore.report.compare import VERDICTS, Comparison
from attncore.report.units import count
from attncore.result import FAILURES, PASSED


def ran_no_case(rows: pd.DataFrame, backends: Collection[str]) -> list[str]:
    """A warning for each of these backends that has no verdict on any case."""
    return [
        f"{backend} ran no case, so nothing about it was checked: {_tally(own['status'])}."
        for backend, own in rows[rows["backend"].isin(backends)].groupby("backend", sort=False)
        if not own["status"].isin((*PASSED, *FAILURES)).any()
    ]


def run_gaps(rows: pd.DataFrame, backends: Collection[str]) -> list[str]:
    """A sentence for each of these backends that did not pass every one of its cases."""
    return [
        f"{backend} did not pass {len(left):,} of {count(len(own), 'case')}: {_tally(left)}."
        for backend, own in rows[rows["backend"].isin(backends)].groupby("backend", sort=False)
        if len(left := own.loc[~own["status"].isin(PASSED), "status"])
    ]


def comparison_gaps(comparison: Comparison, quote: Callable[[str], str] = str) -> list[str]:
    """A sentence for each thing, regressions aside, that keeps a comparison from vouching."""
    runs = {"old": comparison.old, "new": comparison.new}
    gaps = [f"The {side} run is unfinished." for side, run in runs.items() if not run.finished]
    gaps += [f"{quote(name)} is not in the old run." for name in comparison.only_new]

    results = comparison.results
    verdict, was, now = results["verdict"], results["old_status"], results["new_status"]
    why = verdict.map(VERDICTS).where(
        verdict.isin(("missing", "still failing", "reused", "untimed"))
        | ((verdict == "not run") & ~results["backend"].isin(_bystanders(comparison)))
    )
    why = why.mask((verdict == "new") & ~now.isin(PASSED), "new, and " + now)
    why = why.mask((was == "ok") & (now == "approximate"), "now only approximate")
    for backend, reasons in why.dropna().groupby(results["backend"]):
        gaps.append(f"{quote(str(backend))}: {_tally(reasons, '; ')}.")
    return gaps if gaps or comparison.timed else ["No times were compared."]


def _bystanders(comparison: Comparison) -> set[str]:
    """The backends that may be in both runs without anyone having asked for them.

    Those are a built-in suite's baseline and, beside a user's kernel, all of its libraries.
    """
    new = comparison.new
    if new.suite not in built_in_suites():
        return set()
    libraries = {name for name in new.backends if name.partition(":")[0] in BACKENDS}
    has_kernel = libraries != set(new.backends)
    return libraries if has_kernel else libraries & {load_suite(new.suite).baseline}


def _tally(values: "pd.Series[str]", between: str = ", ") -> str:
    return between.join(f"{n:,} {value}" for value, n in Counter(values).most_common())
