"""Finding cases that need not be measured again.

A case is reused whole or not at all, so that no speedup compares times that were taken apart.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from attncore.errors import InputError
from attncore.result import Status
from attncore.store.loaded import LoadedFile, changed_here, read_loaded
from attncore.store.run_file import Run
from attncore.store.runs import Store
from attncore.store.schema import SCHEMA, Row
from attncore.store.writer import is_being_written

_MAY_BE_BAD_LUCK = (Status.CRASHED, Status.TIMEOUT, Status.OOM)
_COLUMNS = ("case_id", "backend", "device", "cache_key", "status", "other_processes", "measured_at")

Wanted = Mapping[str, list[str]]  # for each case id, the cache keys of its backends
Found = dict[str, list[Row]]
FindChanged = Callable[[set[LoadedFile]], set[LoadedFile]]

# Rows with one subject answer the same question, whether or not they were timed.
_subject = itemgetter("case_id", "backend", "device")


class _Sitting(NamedTuple):
    """The rows of one case in one run."""

    run: Run
    case_id: str
    measured_at_us: int
    rows: dict[str, Row]  # by cache key, with `_COLUMNS` and their `number` in the run


class Cache:
    """The rows of a store that still hold: no later row disagrees, and their code is unchanged."""

    def __init__(self, store: Store, find_changed: FindChanged = changed_here) -> None:
        self._store, self._find_changed = store, find_changed
        listing = store.list(examples=False)
        self._runs = [run for run in listing.runs if run.origin == "measured"]
        self._damaged = {path for path in listing.unreadable if path.parent == store.root}
        self._damaged |= {part for run in self._runs for part in run.damaged_parts}
        self.blamed: set[Path] = set()  # the damaged files that have kept a case from being found

    def find(self, wanted: Wanted, stopped: Run | None = None) -> Found:
        """For each case, the newest rows that have all its keys, and were not disturbed.

        With a `stopped` run, the cases that it has behind it, whatever came of them.
        """
        sittings = [sitting for run in self._runs for sitting in self._sittings_in(run, wanted)]
        sittings.sort(key=lambda sitting: sitting.measured_at_us)
        latest = {_subject(row): row["status"] for each in sittings for row in each.rows.values()}
        chosen: dict[Run, dict[str, list[int]]] = defaultdict(dict)
        left, changed_backends = dict(wanted), cache(self.changed_backends)
        for run, case_id, measured_at_us, by_key in reversed(sittings):
            if case_id not in left or not by_key.keys() >= set(left[case_id]):
                continue
            rows = [by_key[key] for key in left[case_id]]
            is_usable = run.id == stopped.id if stopped else not any(map(_was_disturbed, rows))
            if (
                is_usable
                and all(row["status"] == latest[_subject(row)] for row in rows)
                and changed_backends(run).isdisjoint(row["backend"] for row in rows)
            ):
                del left[case_id]
                if later := self._damaged_since(measured_at_us, run):
                    self.blamed |= later
                else:
                    chosen[run][case_id] = [row["number"] for row in rows]

        found: Found = {}
        for run, cases in chosen.items():
            try:
                table = run.table(SCHEMA.names)
            except InputError:
                self.blamed |= {run.path} if run.path.exists() else set()
                continue
            found |= {case: table.take(numbers).to_pylist() for case, numbers in cases.items()}
        return found

    def changed_backends(self, run: Run) -> set[str]:
        """Those whose code is not what the run loaded; all of them, if that is not known."""
        files = read_loaded(self._store, run.id, run.backends)
        if files is None:
            return set(run.backends)
        return {file.backend for file in self._find_changed(files)}

    def loaded_for(self, found: Found) -> frozenset[LoadedFile]:
        """The files that the rows rest on, which the run that reuses them takes over."""
        backends: dict[str, set[str]] = defaultdict(set)
        for rows in found.values():
            for row in rows:
                backends[row["run_id"]].add(row["backend"])
        lists = (read_loaded(self._store, run_id, names) for run_id, names in backends.items())
        return frozenset(file for files in lists for file in files or ())

    def _sittings_in(self, run: Run, wanted: Wanted) -> list[_Sitting]:
        try:
            table = run.table(_COLUMNS)
        except InputError:
            self._damaged.add(run.path)
            return []
        numbers = [n for n, case_id in enumerate(table["case_id"].to_pylist()) if case_id in wanted]
        table = table.take(pa.array(numbers, pa.int64()))
        times = table["measured_at"].cast("int64").fill_null(0).to_pylist()
        rows = table.drop_columns("measured_at").to_pylist()
        sittings: dict[str, _Sitting] = {}  # a run measures each case once
        for number, time_us, row in zip(numbers, times, rows, strict=True):
            sitting = sittings.setdefault(
                row["case_id"], _Sitting(run, row["case_id"], time_us, {})
            )
            sitting.rows[row["cache_key"]] = row | {"number": number}
        return list(sittings.values())

    def _damaged_since(self, time_us: int, run: Run) -> set[Path]:
        """The files that may hold a newer word on a case. The run's own parts hold other cases."""
        others = (path for path in self._damaged if path.parent != run.path and path.exists())
        return {path for path in others if path.stat().st_mtime_ns // 1000 >= time_us}


def _was_disturbed(row: Row) -> bool:
    """Whether another job may have had a part in it."""
    return row["status"] in _MAY_BE_BAD_LUCK or bool(row["other_processes"])


def stopped_run(store: Store, request_id: str) -> Run | None:
    """The newest run of a request, if it was cut short."""
    runs = (r for r in store.list().runs if r.origin == "measured" and r.request_id == request_id)
    newest = next(runs, None)
    return newest if newest and not (newest.finished or is_being_written(newest)) else None


def drop_superseded(store: Store, request_id: str, label: str, rows: list[Row]) -> str:
    """Removes the stopped runs of a request and label whose every row is among these.

    It returns what their backends printed.
    """
    kept, printed = {row["measurement_id"] for row in rows}, ""
    for run in store.list().runs:
        same = run.request_id == request_id and label in (run.label, run.first_label)
        if same and not (run.finished or is_being_written(run)):
            theirs = run.table(["measurement_id"])[0].to_pylist()
            if kept.issuperset(theirs):
                with suppress(OSError):
                    printed += store.log_path(run.id).read_text("utf-8", "replace")
                store.delete(run)
    return printed
