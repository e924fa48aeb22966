"""The stored results that advice rests on: for each case, backends that were timed together."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from attncore.cases.case import Case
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
    *("plan_us", "kv_dtype"),
)


@dataclass(frozen=True)
class CaseResults:
    """The results of one case's backends, which were measured together on one card."""

    rows: dict[str, Row]  # by backend; a missing value is None
    example: bool

    def __getitem__(self, column: str) -> Any:
        """The value of a column that all of its rows share."""
        return next(iter(self.rows.values()))[column]

    def time_us(self, backend: str, clock: str) -> float | None:
        """A backend's time, if it is correct and was timed."""
        row = self.rows.get(backend)
        return row[f"{clock}_us"] or None if row and row["status"] == Status.OK else None

    @property
    def timed(self) -> bool:
        """False if the case was only checked, or was imported with no verdict."""
        passed = any(row["status"] in (Status.OK, Status.UNCHECKED) for row in self.rows.values())
        return not passed or any(self.time_us(backend, "device") for backend in self.rows)


def find_results(
    runs: Sequence[Run], cases: Collection[Case], wanted: Collection[str]
) -> dict[str, dict[Case, CaseResults]]:
    """The results by card, with the card that is likeliest to be the user's first."""
    by_id = {case.id: case for case in cases}
    examples = {run.id for run in runs if run.origin == "example"}
    grouped: dict[tuple[str, Case], dict[str, dict[str, Row]]] = defaultdict(dict)
    for record in rows_of_cases(runs, by_id, _COLUMNS).to_dict("records"):
        row = {str(name): value if known(value) else None for name, value in record.items()}
        if row["device"] and row["sitting_id"] and row["measured_at"]:
            together = grouped[row["device"], by_id[record["case_id"]]]
            together.setdefault(row["sitting_id"], {})[record["backend"]] = row
    cards: dict[str, dict[Case, CaseResults]] = defaultdict(dict)
    for (card, case), together in grouped.items():
        alternatives = [
            CaseResults(rows, all(row["run_id"] in examples for row in rows.values()))
            for rows in together.values()
        ]
        if best := _best(alternatives, wanted):
            cards[card][case] = best

    def likelihood(card: str) -> tuple[Any, ...]:
        found = cards[card].values()
        own = any(not results.example for results in found)
        on_gpu = all(results["device_type"] != "cpu" for results in found)
        return own, on_gpu, len(found), max(results["measured_at"] for results in found)

    return {card: cards[card] for card in sorted(cards, key=likelihood, reverse=True)}


def ranked_rows(
    results: Mapping[Case, CaseResults], clock: str, allowed: Collection[str]
) -> dict[str, list[dict[Any, Any]]]:
    """By case id, what `selection.rank` makes of the allowed backends; all, if none is named."""
    times = {f"{clock}{end}_us": f"time{end}_us" for end in ("", "_low", "_high")}
    rows = [
        row
        for found in results.values()
        for backend, row in found.rows.items()
        if not allowed or backend in allowed
    ]
    frame = pd.DataFrame(rows, columns=["case_id", "backend", "status", "kv_dtype", *times])
    frame = frame.astype(dict.fromkeys(times, float)).rename(columns=times)
    by_case = defaultdict(list)
    for row in rank(frame.assign(competes=competes(frame))).to_dict("records"):
        by_case[row["case_id"]].append(row)
    return by_case


def _best(alternatives: list[CaseResults], wanted: Collection[str]) -> CaseResults | None:
    """Takes the user's own before an example; then the one that tried most, then the newest."""

    def merit(results: CaseResults) -> tuple[Any, ...]:
        return not results.example, len(results.rows.keys() & wanted), results["measured_at"]

    if not (best := max((r for r in alternatives if r.timed), key=merit, default=None)):
        return None
    # A backend that has been found wrong since is not recommended on its old merits.
    later = sorted(
        (r for r in alternatives if r["measured_at"] > best["measured_at"] and not r.example),
        key=lambda results: results["measured_at"],
    )
    verdicts = {
        backend: row
        for results in later
        for backend, row in results.rows.items()
        if row["status"] in (Status.OK, Status.WRONG)
    }
    overruled = {
        backend: best.rows[backend] | {"status": row["status"], "reason": row["reason"]}
        for backend, row in verdicts.items()
        if row["status"] == Status.WRONG and backend in best.rows
    }
    return replace(best, rows=best.rows | overruled)
