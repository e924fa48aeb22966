"""Which run a page opens on, when nobody has named one."""

from collections.abc import Sequence
from functools import cache, lru_cache

from attncore.analysis.kinds import is_serving
from attncore.analysis.views import is_uneven
from attncore.cases.suite import built_in_suites
from attncore.result import FAILURES, Status
from attncore.store.runs import Run

Subject = tuple[str, str]  # a workload and a device


@lru_cache(maxsize=8192)
def subjects_of(run: Run) -> frozenset[Subject]:
    if len(run.devices) == 1 and run.workloads:
        return frozenset((workload, run.devices[0]) for workload in run.workloads)
    rows = run.table(["workload", "device"]).to_pylist()
    return frozenset(
        (row["workload"] or "unknown workload", row["device"] or "unknown device") for row in rows
    )


def best_first(runs: Sequence[Run], workload: str) -> list[Run]:
    """Of the runs that hold a workload, the user's as they are, and then the examples.

    Of those, the first has the most batches like a server's, or failing that the most work.
    """
    holders = [run for run in runs if any(workload == held for held, _ in subjects_of(run))]
    own, surveys, others = _by_purpose(holders)
    surveys.sort(key=lambda run: _merit(run, workload), reverse=True)
    return own + surveys + others


def failures_first(runs: Sequence[Run]) -> list[Run]:
    """The user's runs as they are; then the examples with failures, which have most to show."""
    own, surveys, others = _by_purpose(runs)
    surveys.sort(key=lambda run: (has_status(run, *FAILURES), len(run.workloads), run.rows))
    return own + surveys[::-1] + others


def has_status(run: Run, *statuses: str) -> bool:
    return any(status in statuses for status, _ in run.statuses)


def is_timed(run: Run) -> bool:
    return bool(_timed_cases(run))


@cache
def _built_in() -> frozenset[str]:
    return frozenset(built_in_suites())


def _by_purpose(runs: Sequence[Run]) -> tuple[list[Run], list[Run], list[Run]]:
    """The user's runs, the examples of built-in suites, and the examples behind advice, whose
    scattered shapes make no chart."""
    examples = [run for run in runs if run.origin == "example"]
    return (
        [run for run in runs if run.origin != "example"],
        [run for run in examples if run.suite in _built_in()],
        [run for run in examples if run.suite not in _built_in()],
    )


def _merit(run: Run, workload: str) -> tuple[int, int]:
    timed = [(uneven, flops) for held, uneven, flops in _timed_cases(run) if held == workload]
    realistic = sum(uneven for uneven, _ in timed) if is_serving(workload) else 0
    return realistic, sum(flops for _, flops in timed)


@lru_cache(maxsize=64)
def _timed_cases(run: Run) -> list[tuple[str, bool, int]]:
    """The workload of each, whether its lengths are uneven, and its FLOPs."""
    table = run.table(["case_id", "status", "call_us", "workload", "lengths", "flops"])
    results = zip(*(table[name].to_pylist() for name in table.column_names[:3]), strict=True)
    places = {
        case_id: place
        for place, (case_id, status, time_us) in enumerate(results)
        if status == Status.OK and time_us
    }
    cases = table.take(list(places.values())).to_pylist() if places else []
    return [(row["workload"], is_uneven(row["lengths"]), row["flops"] or 0) for row in cases]
