"""The ways for a run or a comparison to pass without having looked, which are refused."""

from collections import Counter
from collections.abc import Callable, Collection

import pandas as pd

from attncore.backends.series import Series
from attncore.cases.suite import built_in_suites, load_suite
from attncore.report.compare import VERDICTS, Comparison
from attncore.report.units import count
from attncore.result import FAILURES, PASSED


def without_verdict(rows: pd.DataFrame, backends: Collection[str]) -> dict[str, str]:
    """Those of these backends that have no verdict on any case, each with a sentence."""
    return {
        str(backend): f"{backend} passed no case: {_tally(own['status'])}."
        for backend, own in rows[rows["backend"].isin(backends)].groupby("backend", sort=False)
        if not own["status"].isin((*PASSED, *FAILURES)).any()
    }


def run_gaps(rows: pd.DataFrame, backends: Collection[str]) -> list[str]:
    """A sentence for each of these backends that did not pass every one of its cases."""
    return [
        f"{backend} did not pass {len(left):,} of {count(len(own), 'case')}: {_tally(left)}."
        for backend, own in rows[rows["backend"].isin(backends)].groupby("backend", sort=False)
        if len(left := own.loc[~own["status"].isin(PASSED), "status"])
    ]


def comparison_gaps(comparison: Comparison, quote: Callable[[str], str] = str) -> list[str]:
    """A sentence for each part that the new run lacks, and cannot pass without."""
    gaps = [] if comparison.new.finished else ["The new run is unfinished."]
    results = comparison.results
    passed = results[results["old_status"].isin(PASSED)]
    gaps += [
        f"{quote(str(backend))} passed in the old run, and is missing from the new one."
        for backend, own in passed.groupby("backend")
        if (own["verdict"] == "missing").all()
    ]
    return gaps


def comparison_fails(comparison: Comparison, strict: bool = False) -> bool:
    if comparison.regressions or not comparison.timed or comparison_gaps(comparison):
        return True
    return strict and bool(strict_gaps(comparison))


def strict_gaps(comparison: Comparison, quote: Callable[[str], str] = str) -> list[str]:
    """A sentence for each further thing that `--strict` refuses."""
    gaps = [] if comparison.old.finished else ["The old run is unfinished."]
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
    return gaps


def _bystanders(comparison: Comparison) -> set[str]:
    """The backends that may be in both runs without anyone having asked for them.

    Those are a built-in suite's baseline and, beside a user's kernel, all of its libraries.
    """
    new = comparison.new
    if new.suite not in built_in_suites():
        return set()
    libraries = {name for name in new.backends if Series.parse(name).is_library}
    has_kernel = libraries != set(new.backends)
    return libraries if has_kernel else libraries & {load_suite(new.suite).baseline}


def _tally(values: "pd.Series[str]", between: str = ", ") -> str:
    return between.join(f"{n:,} {value}" for value, n in Counter(values).most_common())
