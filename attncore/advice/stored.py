"""The stored results that advice rests on: for each case, backends that were timed together."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa

from attncore.advice.fit import StepSizes
from attncore.advice.grids import Grid, StoredGrids
from attncore.advice.question import Question
from attncore.advice.trust import TRUST, is_current, most_trusted_first
from attncore.advice.wrong_elsewhere import wrong_rows
from attncore.analysis.statistics import competes
from attncore.backends.capabilities import CPU, arch_from
from attncore.backends.cards import visible_cards
from attncore.backends.series import Series
from attncore.cases.case import Case
from attncore.result import FAILURES, PASSED, Status
from attncore.store import trials
from attncore.store.loaded import has_changed
from attncore.store.run_file import Run, rows_of_cases
from attncore.store.runs import Store
from attncore.store.schema import BRIEF_COLUMNS, Row
from attncore.store.trials import Trial
from attncore.traffic.steps import cases_of


@dataclass(frozen=True)
class CaseResults:
    """The results of one case's backends, which were measured together on one card."""

    rows: dict[str, Row]  # by backend; each also has `competes` and its run's `origin`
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
        return all(map(is_current, self.rows.values()))


@dataclass(frozen=True, eq=False)
class Evidence:
    """What is stored about a question on one card."""

    question: Question  # with the steps that its engine runs on that card
    card: str | None
    results: dict[Case, CaseResults]
    grids: dict[tuple[Case, str], Grid]  # for each backend that has no result on a server's case
    every_trial: list[Trial]  # the newest first
    trials_origin: str | None
    wrong: Sequence[Row]  # on any case

    @cached_property
    def trials(self) -> dict[str, Trial]:
        """The newest of each setting, by its flags."""
        return {trial.flags: trial for trial in reversed(self.every_trial)}

    @property
    def arch(self) -> int | None:
        """None if there is no result, grid or trial."""
        capabilities = [trial.capability for trial in self.trials.values()]
        capabilities += [row["capability"] for row in self.sources]
        return arch_from(capabilities[0]) if capabilities else None

    @property
    def sources(self) -> list[Row]:
        """For each case that has results or a grid, a row that says where they are from."""
        measured = {case: next(iter(found.rows.values())) for case, found in self.results.items()}
        from_grids = {case: grid.first_row for (case, _), grid in self.grids.items()}
        return list((from_grids | measured).values())

    def rows(self, case: Case) -> dict[str, Row]:
        return self.results[case].rows if case in self.results else {}


class StoredResults:
    """Everything that a store holds on some questions, and on some more cases, read once."""

    def __init__(
        self, store: Store, questions: Collection[Question], more_cases: Collection[Case] = ()
    ) -> None:
        listing = store.list()
        verifications, unreadable_trials = trials.list_verifications(store)
        self.runs, self.unreadable = listing.runs, [*listing.skipped, *unreadable_trials]
        # The user's own come first, and then the newest.
        self._trials = [(each.origin, trial) for each in verifications for trial in each.trials]
        self._trials.sort(key=lambda pair: (TRUST[pair[0]], pair[1].measured_at), reverse=True)
        self._memory = _memory_by_card(self.runs, [trial for _, trial in self._trials])
        self._runs_by_card = Counter[str | None](name for run in self.runs for name in run.devices)
        cards = [("", None), *self._memory.items()]
        planned = (each.on_card(*card).plan for each in questions for card in cards)
        cases = [*more_cases, *(case for plan in planned for case in plan.cases)]
        by_id = {case.id: case for case in cases}
        origins = {run.id: run.origin for run in self.runs}
        frame = rows_of_cases(self.runs, by_id, BRIEF_COLUMNS)
        frame = frame.assign(competes=competes(frame))
        frame = frame.dropna(subset=["device", "sitting_id", "measured_at"])
        sittings: dict[tuple[str, str, str], dict[str, Row]] = defaultdict(dict)
        rows = pa.Table.from_pandas(frame).to_pylist()  # with None for a missing value
        for row in rows:
            row["origin"] = origins.get(row["run_id"], "imported")
            sittings[row["device"], row["case_id"], row["sitting_id"]][row["backend"]] = row
        # For each card and case, the oldest first.
        self._history: dict[str, dict[Case, list[CaseResults]]] = defaultdict(dict)
        for each in sorted(map(CaseResults, sittings.values()), key=lambda r: r["measured_at"]):
            self._history[each["device"]].setdefault(by_id[each["case_id"]], []).append(each)
        self._grids = StoredGrids(self.runs)
        self._wrong = [row for run in self.runs for row in wrong_rows(run)]
        kernels = [name for name in frame["backend"].unique() if Series.parse(name).is_kernel]
        self._kernels = {name: _current_runs(store, self.runs, name) for name in kernels}

    def on_every_card(self, question: Question) -> list[Evidence]:
        """The card that is likeliest to be the user's comes first."""
        tried = [trial.device for _, trial in self._trials]
        cards = dict.fromkeys([*tried, *self._history, *self._grids.cards])
        found = [each for card in cards if (each := self.on_card(question, card)).arch is not None]
        return sorted(found, key=self._likelihood, reverse=True)

    @cached_property
    def _cards_here(self) -> set[str]:
        return {card.name for card in visible_cards()}

    def _likelihood(self, evidence: Evidence) -> tuple[Any, ...]:
        """Of its card being the user's. Cards differ in their steps, so shares are compared."""
        found, cases = evidence.sources, max(len(evidence.question.needs), 1)
        trust = max((TRUST[row["origin"]] for row in found), default=-1)
        grids = evidence.grids.items()
        estimated = {case for (case, _), grid in grids if grid.covers(StepSizes.of(case))}
        return (
            evidence.trials_origin == "measured",
            trust,
            all(row["device_type"] != "cpu" for row in found),
            len(estimated | set(evidence.results)) / cases,
            evidence.card in self._cards_here,
            len(evidence.results) / cases,
            len(evidence.trials),
            # By date alone, the examples would answer for each model on another card.
            self._runs_by_card[evidence.card] if trust == TRUST["example"] else 0,
            sorted((row["measured_at"] for row in found), reverse=True),
        )

    def on_card(self, question: Question, card: str | None) -> Evidence:
        """A card's trials are the user's own or else the examples', and of one engine's version."""
        question = question.on_card(card, self._memory.get(card)) if card else question
        results = {
            case: best
            for case, backends in question.needs.items()
            if (best := self.best(case, card, {*backends, *question.allowed}))
            and not (question.engine.serves and arch_from(best["capability"]) == CPU)
        }
        tried = []
        wanted, source = (question.subject_id, card, trials.METHOD_VERSION), None
        # Every trial ran with CUDA graphs.
        for origin, trial in () if question.deployment.usage.eager else self._trials:
            if (trial.subject_id, trial.device, trial.method_version) == wanted:
                source = source or (origin, trial.engine_version)
                if source == (origin, trial.engine_version):
                    tried.append(trial)
        grids = self._grids_for(question, card, results)
        return Evidence(question, card, results, grids, tried, source and source[0], self._wrong)

    def _grids_for(
        self, question: Question, card: str | None, results: dict[Case, CaseResults]
    ) -> dict[tuple[Case, str], Grid]:
        steps = (step for scenario in question.plan.scenarios for step in scenario.steps)
        grids = {}
        for case in cases_of(steps) if question.plan.schedule else ():
            measured = results[case].rows if case in results else {}
            for backend in question.needs.get(case, ()):
                if backend not in measured and (grid := self._grids.nearest(case, backend, card)):
                    grids[case, backend] = grid
        return grids

    def outdated(self, cases: Collection[Case]) -> set[Case]:
        """The cases whose newest result on some card is from an older method or older checks."""
        histories = (pair for by_case in self._history.values() for pair in by_case.items())
        return {case for case, history in histories if case in cases and not history[-1].current}

    def best(self, case: Case, card: str | None, wanted: Collection[str]) -> CaseResults | None:
        """The user's own, then an import, then an example; then the widest, then the newest."""

        def merit(results: CaseResults) -> tuple[Any, ...]:
            tried = [n for n, row in results.rows.items() if row["status"] != Status.UNAVAILABLE]
            return TRUST[results["origin"]], len(set(tried) & set(wanted)), results["measured_at"]

        history = self._history.get(card or "", {}).get(case, [])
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
        return CaseResults(rows, frozenset(apart), frozenset(outdated)) if rows else None


def _memory_by_card(runs: Sequence[Run], tried: Sequence[Trial]) -> dict[str, int]:
    """As the first run on each card gives it, or else its first trial."""
    sizes = [pair for run in runs for pair in run.gpu_memory]
    sizes += [(each.device, each.device_memory_bytes) for each in tried if each.device_memory_bytes]
    return dict(reversed(sizes))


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
    having = most_trusted_first(run for run in runs if kernel in run.backends)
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
