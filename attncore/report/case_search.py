"""Finding a case by the words of its name, in whichever runs have it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from attncore.analysis.defaults import best_first
from attncore.analysis.dimensions import records
from attncore.analysis.views import in_workload_order, load_frame
from attncore.report.text.fields import case_names
from attncore.result import CHARTED
from attncore.store.run_file import Run


@dataclass(frozen=True)
class Found:
    run: Run
    device: str
    workload: str
    case_id: str
    name: str


def search(runs: Sequence[Run], text: str) -> list[Found]:
    """The timed cases whose names have every word, once for each card, in its likeliest run."""
    words, found = set(text.lower().split()), dict[tuple[str, str], Found]()
    for each in _every_case(runs):
        if words <= _words(each.name):
            found.setdefault((each.case_id, each.device), each)
    return list(found.values())


def _every_case(runs: Sequence[Run]) -> Iterator[Found]:
    for workload in in_workload_order({name for run in runs for name in run.workloads}):
        for run in best_first(runs, workload):
            yield from (each for each in _timed_cases(run) if each.workload == workload)


def _words(name: str) -> set[str]:
    """H32 also finds H32/8."""
    words = name.lower().split()
    return {*words, *(word.partition("/")[0] for word in words)}


@lru_cache(maxsize=256)
def _timed_cases(run: Run) -> list[Found]:
    rows = load_frame([run])
    rows = rows[rows["status"].isin(CHARTED) & rows["call_us"].notna()]
    rows, names = rows.drop_duplicates(["case_id", "device"]), case_names(rows)
    facts = records(rows, "device", "workload", "case_id")
    return [Found(run, **each, name=names[each["case_id"]]) for each in facts]
