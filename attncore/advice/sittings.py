"""The stored measurements that advice rests on: for each case, one sitting on one card."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from attncore.cases.case import Case
from attncore.report.units import known
from attncore.store.lookup import rows_of_cases
from attncore.store.runs import Run
from attncore.store.schema import Row

_COLUMNS = (
    "run_id",
    "case_id",
    "sitting_id",
    "measured_at",
    "device",
    "device_type",
    "backend",
    "backend_version",
    "status",
    "reason",
    "note",
    "device_us",
    "device_low_us",
    "device_high_us",
    "call_us",
    "call_low_us",
    "call_high_us",
    "plan_us",
    "timing_method",
    "other_processes",
)


@dataclass(frozen=True)
class Sitting:
    rows: dict[str, Row]  # by backend; a missing value is None
    example: bool

    def __getitem__(self, column: str) -> Any:
        """A column that all of its rows share."""
        return next(iter(self.rows.values()))[column]

    def times(self, clock: str) -> dict[str, float]:
        """Of the correct backends, the fastest first."""
        column = f"{clock}_us"
        timed = [r for r in self.rows.values() if r["status"] == "ok" and (r[column] or 0) > 0]
        return {row["backend"]: row[column] for row in sorted(timed, key=lambda r: r[column])}

    @property
    def timed(self) -> bool:
        """False if it was only checked, or was imported with no verdict."""
        passed = [row for row in self.rows.values() if row["status"] in ("ok", "unchecked")]
        return not passed or bool(self.times("device"))


def find_sittings(
    runs: Sequence[Run], cases: Collection[Case], wanted: Collection[str]
) -> dict[str, dict[Case, Sitting]]:
    """By card, the likeliest to be the user's first."""
    by_id = {case.id: case for case in cases}
    examples = {run.id for run in runs if run.origin == "example"}
    grouped: dict[tuple[str, Case], dict[str, dict[str, Row]]] = defaultdict(dict)
    for record in rows_of_cases(runs, by_id, _COLUMNS).to_dict("records"):
        row = {str(name): value if known(value) else None for name, value in record.items()}
        if row["device"] and row["sitting_id"] and row["measured_at"]:
            sittings = grouped[row["device"], by_id[record["case_id"]]]
            sittings.setdefault(row["sitting_id"], {})[record["backend"]] = row
    cards: dict[str, dict[Case, Sitting]] = defaultdict(dict)
    for (card, case), sittings in grouped.items():
        all_of_them = [
            Sitting(rows, all(row["run_id"] in examples for row in rows.values()))
            for rows in sittings.values()
        ]
        if best := _best(all_of_them, wanted):
            cards[card][case] = best

    def likelihood(card: str) -> tuple[Any, ...]:
        found = cards[card].values()
        own = any(not sitting.example for sitting in found)
        on_gpu = all(sitting["device_type"] != "cpu" for sitting in found)
        return own, on_gpu, len(found), max(sitting["measured_at"] for sitting in found)

    return {card: cards[card] for card in sorted(cards, key=likelihood, reverse=True)}


def _best(sittings: list[Sitting], wanted: Collection[str]) -> Sitting | None:
    """The user's own before an example; then the one that tried most, then the newest."""

    def merit(sitting: Sitting) -> tuple[Any, ...]:
        return not sitting.example, len(sitting.rows.keys() & wanted), sitting["measured_at"]

    if not (best := max((s for s in sittings if s.timed), key=merit, default=None)):
        return None
    # A backend that has been found wrong since is not recommended on its old merits.
    later = sorted(
        (s for s in sittings if s["measured_at"] > best["measured_at"] and not s.example),
        key=lambda sitting: sitting["measured_at"],
    )
    verdicts = {n: r for s in later for n, r in s.rows.items() if r["status"] in ("ok", "wrong")}
    overruled = {
        name: best.rows[name] | {"status": "wrong", "reason": row["reason"]}
        for name, row in verdicts.items()
        if row["status"] == "wrong" and name in best.rows
    }
    return replace(best, rows=best.rows | overruled)
