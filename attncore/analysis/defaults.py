"""Which run a page opens on, when nobody has named one."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from attncore.analysis.views import VARIANTS
from attncore.cases.suite import built_in_suites
from attncore.result import FAILURES
from attncore.store.run_file import Run

Subject = tuple[str, str]  # a workload and a device
_MAIN_SUITES = ("serving", "flash3-paper", "gqa", "video")  # each is its workloads' best example


@lru_cache(maxsize=8192)
def subjects_of(run: Run) -> frozenset[Subject]:
    columns = ["workload", "device", *VARIANTS]
    found = set()
    for row in run.table(columns).group_by(columns).aggregate([]).to_pylist():
        workload, device = row["workload"] or "unknown workload", row["device"] or "unknown device"
        names = [workload, *(f"{workload}+{variant}" for variant in VARIANTS if row[variant])]
        found |= {(name, device) for name in names}
    return frozenset(found)


def best_first(runs: Sequence[Run], workload: str) -> list[Run]:
    """Of the runs that hold a workload, the user's, and then the main example."""
    holders = [run for run in runs if any(workload == held for held, _ in subjects_of(run))]
    return _examples_last(holders, lambda run: (run.suite in _MAIN_SUITES, is_timed(run)))


def failures_first(runs: Sequence[Run]) -> list[Run]:
    """The user's runs, and then the examples with failures, which have most to show."""
    return _examples_last(
        runs, lambda run: (has_status(run, *FAILURES), len(run.workloads), run.rows)
    )


def has_status(run: Run, *statuses: str) -> bool:
    return any(status in statuses for status, _ in run.statuses)


@lru_cache(maxsize=128)
def has_values(run: Run, column: str) -> bool:
    return bool(run.table([column]).drop_null().num_rows)


def is_timed(run: Run) -> bool:
    return has_values(run, "call_us")


def _examples_last(runs: Sequence[Run], merit: Callable[[Run], Any]) -> list[Run]:
    """The user's runs keep their order. Last of all are the examples behind advice, whose
    scattered shapes make no chart."""
    built_in = built_in_suites()
    examples = [run for run in runs if run.origin == "example"]
    examples.sort(key=lambda run: (run.suite in built_in, merit(run)), reverse=True)
    return [run for run in runs if run.origin != "example"] + examples
