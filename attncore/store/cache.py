"""Finding cases that need not be measured again."""

from collections import defaultdict
from collections.abc import Mapping

from attncore.errors import InputError
from attncore.store.runs import Run, Store
from attncore.store.schema import SCHEMA, Row

_RETRIED = ("crashed", "timeout")


def find_cached(
    store: Store, wanted: Mapping[str, list[str]], request_id: str, resume_only: bool = False
) -> dict[str, list[Row]]:
    """For each case id, the newest rows that were timed together and have all its cache keys.

    A case is reused whole or not at all, so that no speedup compares times taken apart.
    """
    found: dict[str, list[Row]] = {}
    newest: dict[str, float] = {}
    seen_request = False
    for run in store.list().runs:
        if run.origin != "measured":
            continue
        resuming = run.request_id == request_id and not run.finished and not seen_request
        seen_request |= run.request_id == request_id
        if resume_only and not resuming:
            continue
        try:
            hits = _usable_rows(run, wanted, resuming, newest)
            if hits:
                table = run.table(SCHEMA.names)
                found |= {case_id: table.take(at).to_pylist() for case_id, at in hits.items()}
        except InputError:
            continue  # deleted or damaged since it was listed
    return found


def _usable_rows(
    run: Run, wanted: Mapping[str, list[str]], resuming: bool, newest: dict[str, float]
) -> dict[str, list[int]]:
    """The row numbers of the run's cases that are usable, and newer than any seen before."""
    table = run.table(("case_id", "cache_key", "status", "measured_at"))
    case_ids, keys, statuses = (table[c].to_pylist() for c in table.column_names[:3])
    times = table["measured_at"].cast("int64").to_pylist()
    by_case: dict[str, dict[str, int]] = defaultdict(dict)  # a run measures each case once
    for at, case_id in enumerate(case_ids):
        if case_id in wanted and (resuming or statuses[at] not in _RETRIED):
            by_case[case_id][keys[at]] = at
    hits = {}
    for case_id, rows in by_case.items():
        if all(key in rows for key in wanted[case_id]):
            numbers = [rows[key] for key in wanted[case_id]]
            if (when := times[numbers[0]] or 0) > newest.get(case_id, -1):
                hits[case_id], newest[case_id] = numbers, when
    return hits


def drop_superseded(store: Store, finished: Run) -> None:
    """Removes the unfinished runs of the same request whose every row this one holds."""
    for run in store.list().runs:
        if not run.finished and run.request_id == finished.request_id:
            old, new = (set(r.table(["measurement_id"])[0].to_pylist()) for r in (run, finished))
            if old <= new and run.label == finished.label:
                store.delete(run)
