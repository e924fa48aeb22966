"""Advice for a model: the fastest correct backend for each case, and one for each mix of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from attncore.advice.model import Model
from attncore.advice.steps import BASELINE, Step, Usage, candidates, derive_steps, is_kernel
from attncore.advice.stored import CaseResults, find_results, ranked_rows
from attncore.backends.choice import Choice, choose_backend
from attncore.cases.case import Case
from attncore.errors import InputError, unknown
from attncore.store.runs import Run

_SERVING = ("prefill", "decode")
_MIXES = (
    ("serving with CUDA graphs", _SERVING, "device"),
    ("eager serving", _SERVING, "call"),
    ("training", ("training",), "device"),
)
_ON_CPU = (("serving", _SERVING, "device"), _MIXES[2])  # which has one clock, and no graphs


@dataclass(frozen=True)
class Pick:
    """One backend for every step of a mix: the one whose worst step loses least."""

    purpose: str
    clock: str
    steps: int  # in the mix
    measured: list[Step]  # those that the pick rests on
    losses: dict[str, tuple[float, Step]]  # of each backend that is ok on all: the least first

    @property
    def backend(self) -> str | None:
        return next(iter(self.losses), None)


@dataclass(frozen=True)
class Advice:
    model: Model
    usage: Usage
    steps: list[Step]
    allowed: tuple[str, ...]  # empty: any
    card: str | None
    cards: list[str]  # every card that has some of these cases
    results: dict[Case, CaseResults]  # on `card`

    @property
    def cases(self) -> list[Case]:
        return list(dict.fromkeys(case for step in self.steps for case in step.layers))

    @property
    def on_cpu(self) -> bool:
        return any(found["device_type"] == "cpu" for found in self.results.values())

    @property
    def unmeasured(self) -> list[Case]:
        """The cases that no allowed backend has been tried on."""
        return [case for case in self.cases if not self.tried(case)]

    def tried(self, case: Case) -> list[str]:
        rows = self.results[case].rows if case in self.results else {}
        return [name for name in rows if not self.allowed or name in self.allowed]

    def untried(self, case: Case) -> list[str]:
        """Backends that might run the case, and were not measured with the others."""
        able = [n for n in candidates([case], self.allowed) if not Choice(n).refusal(case)]
        rows = self.results[case].rows if case in self.results else {}
        return [name for name in (*able, *filter(is_kernel, self.allowed)) if name not in rows]

    def ranking(self, case: Case, clock: str = "device") -> dict[str, float]:
        """Microseconds of each allowed backend that is correct, the fastest first."""
        return {row["backend"]: row["time_us"] for row in self._ranked[clock].get(case.id, ())}

    def tied_with_winner(self, case: Case, clock: str) -> list[str]:
        return [row["backend"] for row in self._ranked[clock].get(case.id, [])[1:] if row["at_top"]]

    @cached_property
    def _ranked(self) -> dict[str, dict[str, list[dict[Any, Any]]]]:
        return {c: ranked_rows(self.results, c, self.allowed) for c in ("device", "call")}

    def margin(self, case: Case, clock: str = "device") -> float | None:
        """How many times faster the winner is than PyTorch's own choice."""
        if not (ranking := self.ranking(case, clock)):
            return None
        baseline_us = self.results[case].time_us(BASELINE, clock)
        return baseline_us and baseline_us / min(ranking.values())

    def step_us(self, step: Step, clock: str, backend: str | None = None) -> float | None:
        """Attention across all layers, with one backend or with each case's winner."""
        total = 0.0
        for case, layers in step.layers.items():
            ranking = self.ranking(case, clock)
            time_us = ranking.get(backend) if backend else min(ranking.values(), default=None)
            if time_us is None:
                return None
            total += layers * time_us
        return total

    def plan_us(self, step: Step, backend: str) -> float | None:
        """Planning recurs once a step for each kind of layer, not once a layer."""
        rows = (self.results[case].rows.get(backend, {}) for case in step.layers)
        return sum(row.get("plan_us") or 0 for row in rows) or None

    def picks(self) -> list[Pick]:
        picks = []
        for purpose, stages, clock in _ON_CPU if self.on_cpu else _MIXES:
            if not (mix := [step for step in self.steps if step.stage in stages]):
                continue
            best = [(step, us) for step in mix if (us := self.step_us(step, clock))]
            names = dict.fromkeys(n for step, _ in best for c in step.layers for n in self.tried(c))
            losses = {}
            for name in names:
                times = [(self.step_us(step, clock, name), us, step) for step, us in best]
                each = [(time / us - 1, step) for time, us, step in times if time]
                if len(each) == len(best):
                    losses[name] = max(each, key=lambda pair: pair[0])
            ordered = dict(sorted(losses.items(), key=lambda item: item[1][0]))
            picks.append(Pick(purpose, clock, len(mix), [step for step, _ in best], ordered))
        return picks


def advise(
    model: Model,
    usage: Usage,
    runs: Sequence[Run],
    allowed: Sequence[str] = (),
    card: str | None = None,
) -> Advice:
    """Advises from stored results only: a case that was never measured gets no figure."""
    steps = derive_steps(model, usage)
    cases = {case for step in steps for case in step.layers}
    names = tuple(name if is_kernel(name) else choose_backend(name).name for name in allowed)
    found = find_results(runs, cases, {*candidates(cases, names), *names})
    chosen = _card(card, runs) if card else next(iter(found), None)
    return Advice(model, usage, steps, names, chosen, list(found), found.get(chosen or "", {}))


def _card(text: str, runs: Sequence[Run]) -> str:
    known = list(dict.fromkeys(card for run in runs for card in run.devices))
    matches = [text] if text in known else [c for c in known if text.lower() in c.lower()]
    if not matches:
        raise unknown("card", text, known)
    if len(matches) > 1:
        raise InputError(f"card: {text!r} could be {' or '.join(matches)}")
    return matches[0]
