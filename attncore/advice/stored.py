"""The stored results that advice rests on: for each case, backends that were timed together."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from attncore.advice.steps import is_kernel
from attncore.cases.case import Case
from attncore.errors import InputError
from attncore.report.units import known
from attncore.result import Status
from attncore.selection import competes, rank
from attncore.store.lookup import rows_of_cases
from attncore.store.runs import Run
from attncore.store.schema import Row

_COLUMNS = (
    *("run_id", "case_id", "sitting_id", "measured_at", "device", "device_type", "capability"),
    *("backend", "backend_version", "status", "reason", "note", "timing_method", "other_processes"),
    *("device_us", "device_low_us", "device_high_us", "call_us", "call_low_us", "call_high_us"),
    *("plan_us", "setup_ms", "kv_dtype", "rel_error"),
)
_TRUST = {"example": 0, "imported": 1, "file": 1, "measured": 2}


@dataclass(frozen=True)
class CaseResults:
    """The results of one case's backends, which were measured together on one card."""

    rows: dict[str, Row]  # by backend; a missing value is None
    origin: str  # as a run's
    timed_apart: frozenset[str] = frozenset()  # the user's kernels that come from another run
    outdated: frozenset[str] = frozenset()  # those that have changed since

    def __getitem__(self, column: str) -> Any:
        """The value of a column that all of its rows share."""
        return next(iter(self.rows.values()))[column]

    def time_us(self, backend: str, clock: str) -> float | None:
        """A backend's time, if it may be ranked and was timed."""
        row = self.rows.get(backend)
        return row[f"{clock}_us"] or None if row and row["competes"] else None

    @property
    def timed(self) -> bool:
        """False if the case was only checked, or was imported with no verdict."""
        passed = any(
            row["competes"] or row["status"] == Status.UNCHECKED for row in self.rows.values()
        )
        return not passed or any(self.time_us(backend, "device") for backend in self.rows)


def find_results(
    runs: Sequence[Run], wanted: Mapping[Case, Collection[str]]
) -> dict[str, dict[Case, CaseResults]]:
    """The results by card, with the card that is likeliest to be the user's first."""
    by_id = {case.id: case for case in wanted}
    origins = {run.id: run.origin for run in runs}
    grouped: dict[tuple[str, Case], dict[str, dict[str, Row]]] = defaultdict(dict)
    frame = rows_of_cases(runs, by_id, _COLUMNS)
    for record in frame.assign(competes=competes(frame)).to_dict("records"):
        row = {str(name): value if known(value) else None for name, value in record.items()}
        if row["device"] and row["sitting_id"] and row["measured_at"]:
            together = grouped[row["device"], by_id[record["case_id"]]]
            together.setdefault(row["sitting_id"], {})[record["backend"]] = row
    kernels = {
        name: _Version.newest(name, runs) for name in filter(is_kernel, frame["backend"].unique())
    }
    cards: dict[str, dict[Case, CaseResults]] = defaultdict(dict)
    for (card, case), together in grouped.items():
        alternatives = [
            CaseResults(rows, origins.get(next(iter(rows.values()))["run_id"], "imported"))
            for rows in together.values()
        ]
        alternatives.sort(key=lambda results: results["measured_at"])
        if best := _best(alternatives, wanted[case]):
            best = _with_newest_kernels(best, alternatives, kernels)
            if best.rows:
                cards[card][case] = best

    def likelihood(card: str) -> tuple[Any, ...]:
        found = cards[card].values()
        trust = max(_TRUST[results.origin] for results in found)
        on_gpu = all(results["device_type"] != "cpu" for results in found)
        return trust, on_gpu, len(found), max(results["measured_at"] for results in found)

    return {card: cards[card] for card in sorted(cards, key=likelihood, reverse=True)}


def ranked_rows(rows: Sequence[Row], clock: str) -> dict[str, list[dict[Any, Any]]]:
    """By case id, what `selection.rank` makes of some rows."""
    times = {f"{clock}{end}_us": f"time{end}_us" for end in ("", "_low", "_high")}
    frame = pd.DataFrame(list(rows), columns=["case_id", "backend", "competes", *times])
    frame = frame.astype({"competes": bool} | dict.fromkeys(times, float)).rename(columns=times)
    by_case = defaultdict(list)
    for row in rank(frame).to_dict("records"):
        by_case[row["case_id"]].append(row)
    return by_case


def _best(alternatives: list[CaseResults], wanted: Collection[str]) -> CaseResults | None:
    """Takes the user's own, then an import, then an example; then the widest, then the newest."""

    def merit(results: CaseResults) -> tuple[Any, ...]:
        tried = {name for name, row in results.rows.items() if row["status"] != Status.UNAVAILABLE}
        return _TRUST[results.origin], len(tried.intersection(wanted)), results["measured_at"]

    if not (best := max((r for r in alternatives if r.timed), key=merit, default=None)):
        return None
    # A backend that has been found wrong since is not recommended on its old merits.
    verdicts = {
        backend: row
        for results in alternatives
        if results["measured_at"] > best["measured_at"] and results.origin != "example"
        for backend, row in results.rows.items()
        if row["status"] in (Status.OK, Status.WRONG)
    }
    overruled = {
        backend: best.rows[backend] | {key: row[key] for key in ("status", "reason", "competes")}
        for backend, row in verdicts.items()
        if row["status"] == Status.WRONG and backend in best.rows
    }
    return replace(best, rows=best.rows | overruled)


@dataclass(frozen=True)
class _Version:
    """A user's kernel as its newest run had it, on whatever cases."""

    run_id: str | None
    hashes: frozenset[str]  # none, if it crashed on import

    @classmethod
    def newest(cls, kernel: str, runs: Sequence[Run]) -> "_Version":
        having = (run for run in runs if kernel in run.backends)
        for run in sorted(having, key=lambda r: (_TRUST[r.origin], r.started_at), reverse=True):
            try:
                rows = run.table(["backend", "backend_version"]).to_pylist()
            except InputError:
                continue  # deleted or damaged since it was listed
            versions = (row["backend_version"] for row in rows if row["backend"] == kernel)
            return cls(run.id, frozenset(filter(None, versions)))
        return cls(None, frozenset())

    def gave(self, row: Row) -> bool:
        return row["run_id"] == self.run_id or row["backend_version"] in self.hashes


def _with_newest_kernels(
    best: CaseResults, alternatives: list[CaseResults], kernels: Mapping[str, _Version]
) -> CaseResults:
    """A user's kernel changes from run to run, so only its newest version's result counts."""
    rows = {name: row for name, row in best.rows.items() if name not in kernels}
    apart, outdated = set(), set()
    for name, version in kernels.items():
        own = [results.rows[name] for results in alternatives if name in results.rows]
        # A run that only checked it leaves its last time standing.
        telling = [r for r in own if version.gave(r) and (r["device_us"] or not r["competes"])]
        if telling:
            rows[name] = telling[-1]
            if telling[-1]["sitting_id"] != best["sitting_id"]:
                apart.add(name)
        elif any(row["device_us"] for row in own):
            outdated.add(name)
    return replace(best, rows=rows, timed_apart=frozenset(apart), outdated=frozenset(outdated))
