"""Finding cases that need not be measured again.

A case is reused whole or not at all, so that no speedup compares times that were taken apart.
"""

from collections import defaultdict
from collections.abc import Mapping

from attncore.errors import InputError
from attncore.result import Status
from attncore.store.runs import Run, Store
from attncore.store.schema import SCHEMA, Row
from attncore.store.writer import is_being_written

_MAY_BE_BAD_LUCK = (Status.CRASHED, Status.TIMEOUT, Status.OOM)

Wanted = Mapping[str, list[str]]  # for each case id, the cache keys of its backends
Found = dict[str, list[Row]]


def find_cached(store: Store, wanted: Wanted) -> Found:
    """For each case, the newest rows that have all its keys and that nothing may have disturbed."""
    found: Found = {}
    newest: dict[str, int] = {}
    for run in store.list().runs:
        if run.origin == "measured":
            found |= _rows_in(run, wanted, newest, undisturbed_only=True)
    return found


def find_finished_part(stopped: Run, wanted: Wanted) -> Found:
    """The cases that an unfinished run has behind it, whatever came of them."""
    return _rows_in(stopped, wanted, {}, undisturbed_only=False)


def stopped_run(store: Store, request_id: str) -> Run | None:
    """The newest run of a request, if it was cut short."""
    runs = (r for r in store.list().runs if r.origin == "measured" and r.request_id == request_id)
    newest = next(runs, None)
    return newest if newest and not (newest.finished or is_being_written(newest)) else None


def drop_superseded(store: Store, request_id: str, label: str, rows: list[Row]) -> None:
    """Removes the stopped runs of a request and label whose every row is among these."""
    kept = {row["measurement_id"] for row in rows}
    for run in store.list().runs:
        same = run.request_id == request_id and label in (run.label, run.first_label)
        if same and not (run.finished or is_being_written(run)):
            theirs = run.table(["measurement_id"])[0].to_pylist()
            if kept.issuperset(theirs):
                store.delete(run)


def _rows_in(run: Run, wanted: Wanted, newest: dict[str, int], undisturbed_only: bool) -> Found:
    """A run's usable cases that are newer than the times in `newest`, which it updates."""
    try:
        table = run.table(("case_id", "cache_key", "status", "other_processes", "measured_at"))
        case_ids, keys, statuses, others = (table[c].to_pylist() for c in table.column_names[:4])
        times = table["measured_at"].cast("int64").to_pylist()
        by_case: dict[str, dict[str, int]] = defaultdict(dict)  # a run measures each case once
        for at, case_id in enumerate(case_ids):
            disturbed = statuses[at] in _MAY_BE_BAD_LUCK or others[at]
            if case_id in wanted and not (disturbed and undisturbed_only):
                by_case[case_id][keys[at]] = at
        hits = {}
        for case_id, rows in by_case.items():
            if all(key in rows for key in wanted[case_id]):
                numbers = [rows[key] for key in wanted[case_id]]
                if (when := times[numbers[0]] or 0) > newest.get(case_id, -1):
                    hits[case_id], newest[case_id] = numbers, when
        whole = run.table(SCHEMA.names) if hits else table
    except InputError:
        return {}  # it was deleted or damaged since it was listed
    return {case_id: whole.take(numbers).to_pylist() for case_id, numbers in hits.items()}
