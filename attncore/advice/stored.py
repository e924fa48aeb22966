"""The stored results that advice rests on: for each case, backends that were timed together."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from attncore.analysis.statistics import competes
from attncore.backends.series import Series
from attncore.cases.case import Case
from attncore.result import FAILURES, METHOD_VERSION, PASSED, USUAL_CHECKS, Status
from attncore.store import trials
from attncore.store.loaded import has_changed
from attncore.store.runs import Run, Store, rows_of_cases
from attncore.store.schema import BRIEF_COLUMNS, Row
from attncore.store.trials import Trial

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

    @property
    def timed(self) -> bool:
        """False if the case was only checked, or was imported with no verdict."""
        rows = self.rows.values()
        has_a_verdict = not any(r["competes"] or r["status"] == Status.UNCHECKED for r in rows)
        return has_a_verdict or any(row["competes"] and row["device_us"] for row in rows)

    @property
    def current(self) -> bool:
        """Whether it was timed by today's method, and its passes include all of today's checks."""
        passes = [row["checks"] or "" for row in self.rows.values() if row["status"] in PASSED]
        has_all_checks = all(name in checks for checks in passes for name in USUAL_CHECKS)
        return has_all_checks and self["method_version"] == METHOD_VERSION


CardResults = dict[Case, CaseResults]
CardTrials = dict[str, Trial]  # by the flags of their settings


class StoredResults:
    """Everything that some runs hold on some cases, read once."""

    def __init__(self, store: Store, runs: Sequence[Run], cases: Collection[Case]) -> None:
        by_id, origins = {case.id: case for case in cases}, {run.id: run.origin for run in runs}
        frame = rows_of_cases(runs, by_id, BRIEF_COLUMNS)
        frame = frame.assign(competes=competes(frame))
        frame = frame.dropna(subset=["device", "sitting_id", "measured_at"])
        sittings: dict[tuple[Case, str, str], dict[str, Row]] = defaultdict(dict)
        rows: list[Any] = frame.astype(object).where(frame.notna(), None).to_dict("records")
        for row in rows:
            row["origin"] = origins.get(row["run_id"], "imported")
            sittings[by_id[row["case_id"]], row["device"], row["sitting_id"]][row["backend"]] = row
        # For each case and card, the oldest first.
        self._history: dict[Case, dict[str, list[CaseResults]]] = defaultdict(dict)
        for (case, card, _), together in sittings.items():
            history = self._history[case].setdefault(card, [])
            history.append(CaseResults(together, next(iter(together.values()))["origin"]))
            history.sort(key=lambda results: results["measured_at"])
        verifications, self.unreadable_trials = trials.list_verifications(store)
        self._trials = [(each.origin, trial) for each in verifications for trial in each.trials]
        kernels = [name for name in frame["backend"].unique() if Series.parse(name).is_kernel]
        self._kernels = {name: _current_runs(store, runs, name) for name in kernels}

    def by_card(self, wanted: Mapping[Case, Collection[str]]) -> dict[str, CardResults]:
        """The card that is likeliest to be the user's comes first."""
        cards: dict[str, CardResults] = defaultdict(dict)
        for case, backends in wanted.items():
            for card, history in self._history[case].items():
                if (best := self._best(history, backends)) and best.rows:
                    cards[card][case] = best

        def likelihood(card: str) -> tuple[Any, ...]:
            found = cards[card].values()
            trust = max(_TRUST[results.origin] for results in found)
            on_gpu = all(results["device_type"] != "cpu" for results in found)
            return trust, on_gpu, len(found), max(results["measured_at"] for results in found)

        return {card: cards[card] for card in sorted(cards, key=likelihood, reverse=True)}

    def trials_by_card(self, subject_id: str) -> dict[str, CardTrials]:
        """A card's trials are the user's own or else the examples', and of one engine's version."""
        found = [
            (_TRUST[origin], trial)
            for origin, trial in self._trials
            if trial.subject_id == subject_id and trial.method_version == trials.METHOD_VERSION
        ]
        found.sort(key=lambda pair: (pair[0], pair[1].measured_at), reverse=True)
        cards: dict[str, CardTrials] = defaultdict(dict)
        sources: dict[str, tuple[int, str]] = {}
        for trust, trial in found:
            source = (trust, trial.engine_version)
            if sources.setdefault(trial.device, source) == source:
                cards[trial.device].setdefault(trial.flags, trial)
        return dict(cards)

    def origin_of(self, trial: Trial) -> str:
        return next(origin for origin, each in self._trials if each is trial)

    def outdated(self, cases: Collection[Case]) -> list[Case]:
        """The cases whose newest result on some card is from an older method or older checks."""
        return [c for c in cases if any(not h[-1].current for h in self._history[c].values())]

    def _best(self, history: list[CaseResults], wanted: Collection[str]) -> CaseResults | None:
        """The user's own, then an import, then an example; then the widest, then the newest."""

        def merit(results: CaseResults) -> tuple[Any, ...]:
            tried = [n for n, row in results.rows.items() if row["status"] != Status.UNAVAILABLE]
            return _TRUST[results.origin], len(set(tried) & set(wanted)), results["measured_at"]

        usable = [results for results in history if results.current]
        if not (best := max((r for r in usable if r.timed), key=merit, default=None)):
            return None
        rows = {name: row for name, row in best.rows.items() if name not in self._kernels}
        apart, outdated = set(), set()
        for name, run_ids in self._kernels.items():
            own = [results.rows[name] for results in usable if name in results.rows]
            # A run that only checked it leaves its last time standing.
            valid = [r for r in own if r["run_id"] in run_ids]
            if telling := [row for row in valid if row["device_us"] or not row["competes"]]:
                rows[name] = telling[-1]
                if telling[-1]["sitting_id"] != best["sitting_id"]:
                    apart.add(name)
            elif any(row["device_us"] for row in own):
                outdated.add(name)
        rows = {name: _with_newest_verdict(row, history) for name, row in rows.items()}
        return replace(best, rows=rows, timed_apart=frozenset(apart), outdated=frozenset(outdated))


def _with_newest_verdict(row: Row, history: list[CaseResults]) -> Row:
    """A backend that has failed since is not recommended on its old merits.

    An example is from another machine, so it speaks only for the version that it ran.
    """
    others = (results.rows[row["backend"]] for results in history if row["backend"] in results.rows)
    verdicts = [
        other
        for other in others
        if other["status"] in (*PASSED, *FAILURES)
        and other["measured_at"] > row["measured_at"]
        and (other["origin"] != "example" or other["backend_version"] == row["backend_version"])
    ]
    if verdicts and verdicts[-1]["status"] in FAILURES:
        return row | {column: verdicts[-1][column] for column in ("status", "reason", "competes")}
    return row


def _current_runs(store: Store, runs: Sequence[Run], kernel: str) -> set[str]:
    """The ids of the runs that had a user's kernel as it is now, as far as can be told.

    A failure ends the search, since it may come from a change that no version shows.
    """
    having = [run for run in runs if kernel in run.backends]
    having.sort(key=lambda run: (_TRUST[run.origin], run.started_at), reverse=True)
    current, newest_versions = set(), None
    for run in having:
        table = run.table(["backend", "backend_version", "status"])
        rows = [row for row in table.to_pylist() if row["backend"] == kernel]
        versions = {row["backend_version"] for row in rows} - {None}
        newest_versions = versions if newest_versions is None else newest_versions
        if versions != newest_versions:
            continue
        if not has_changed(store, run, kernel):
            current.add(run.id)
        if any(row["status"] in FAILURES for row in rows):
            break
    return current
