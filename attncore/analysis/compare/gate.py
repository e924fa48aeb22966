"""The ways for a comparison to pass without having looked, which are refused."""

from collections import Counter

from attncore.analysis.compare.comparison import Comparison
from attncore.backends.series import Series
from attncore.cases.suite import built_in_suites, load_suite
from attncore.caveat import Caveat, blocking
from attncore.result import PASSED, Status


def comparison_fails(comparison: Comparison, strict: bool = False) -> bool:
    if comparison.regressions or not comparison.timed or comparison_gaps(comparison):
        return True
    return strict and bool(strict_gaps(comparison))


def comparison_gaps(comparison: Comparison) -> list[Caveat]:
    """Each part that the new run lacks, and cannot pass without."""
    gaps = [] if comparison.new.finished else [blocking("unfinished_side", run="new")]
    passed = comparison.results[comparison.results["status_old"].isin(PASSED)]
    for backend, verdicts in passed.groupby("backend")["verdict"]:
        if (verdicts == "missing").all():
            gaps.append(blocking("backend_gone", backend=backend))
    return gaps


def strict_gaps(comparison: Comparison) -> list[Caveat]:
    """Each further thing that `--strict` refuses."""
    gaps = [] if comparison.old.finished else [blocking("unfinished_side", run="old")]
    gaps += [blocking("backend_added", backend=name) for name in comparison.only_new]

    results = comparison.results
    verdict, was, now = results["verdict"], results["status_old"], results["status_new"]
    unasked = (verdict == "not run") & results["backend"].isin(_bystanders(comparison))
    uncompared = verdict.isin(("missing", "still failing", "reused", "untimed", "not run"))
    refusals = {  # the results of each kind of gap, and the column that tells them apart
        "not_compared": (uncompared & ~unasked, "verdict"),
        "new_and_not_passed": ((verdict == "new") & ~now.isin(PASSED), "status_new"),
        "now_approximate": ((was == Status.OK) & (now == Status.APPROXIMATE), "status_new"),
    }
    for kind, (refused, column) in refusals.items():
        counts = Counter(zip(results["backend"][refused], results[column][refused], strict=True))
        gaps += [blocking(kind, backend=b, why=why, results=n) for (b, why), n in counts.items()]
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
