"""Advice: the fastest correct backend for each case, and one setting for each mix of them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from attncore.advice.captured import Captured
from attncore.advice.model import Model
from attncore.advice.picks import Mix, Pick, pick
from attncore.advice.question import SERVING, Question, ask, backend_setting, needs_of
from attncore.advice.steps import BASELINE, Step, Usage, is_kernel
from attncore.advice.stored import CaseResults, find_results, ranked_rows
from attncore.backends.capabilities import generation_of
from attncore.backends.choice import Choice
from attncore.cases.case import Case
from attncore.errors import InputError, unknown
from attncore.store.runs import Run

_DIFFUSION_PURPOSES = {"prefill": "denoising", "training": "training"}


@dataclass(frozen=True)
class Advice:
    question: Question
    card: str | None
    cards: list[str]  # every card that has some of these cases
    results: dict[Case, CaseResults]  # on `card`

    @cached_property
    def needs(self) -> dict[Case, list[str]]:
        """The backends that could change the advice on this card."""
        question = self.question
        if question.engine and self.generation is not None:
            return needs_of(question.engine_settings(self.generation), question.steps)
        return question.needs

    @cached_property
    def rows(self) -> list[tuple[Step, Case]]:
        """Each step's cases. For an engine, they are the cases that some setting runs."""
        steps = self.question.steps
        if not (self.question.engine and self.question.engine.serves):
            return [(step, case) for step in steps for case in step.layers]
        first_steps: dict[Case, Step] = {}
        for step in (each for whole in steps for each in (*whole.parts, whole)):
            first_steps |= {case: step for case in step.layers if case not in first_steps}
        return [(step, case) for case, step in first_steps.items() if case in self.needs]

    @property
    def cases(self) -> list[Case]:
        return list(dict.fromkeys(case for _, case in self.rows))

    @property
    def generation(self) -> int | None:
        return next((generation_of(found["capability"]) for found in self.results.values()), None)

    @property
    def on_cpu(self) -> bool:
        return _on_cpu(self.results)

    @property
    def unmeasured(self) -> list[Case]:
        """The cases that no allowed backend has been tried on."""
        return [case for case in self.cases if not self.tried(case)]

    def tried(self, case: Case) -> list[str]:
        rows = self.results[case].rows if case in self.results else {}
        if self.question.engine:
            return [name for name in rows if name in self.needs.get(case, ())]
        return [name for name in rows if not self.question.allowed or name in self.question.allowed]

    def untried(self, case: Case) -> list[str]:
        """Backends that might run the case, and were not measured with the others."""
        able = [n for n in self.needs.get(case, ()) if not Choice(n).refusal(case)]
        rows = self.results[case].rows if case in self.results else {}
        kernels = filter(is_kernel, self.question.allowed)
        return [name for name in (*able, *kernels) if name not in rows]

    def ranking(self, case: Case, clock: str = "device") -> dict[str, float]:
        """Microseconds of each allowed backend that is correct, the fastest first."""
        return {row["backend"]: row["time_us"] for row in self._ranked[clock].get(case.id, ())}

    def tied_with_winner(self, case: Case, clock: str) -> list[str]:
        return [row["backend"] for row in self._ranked[clock].get(case.id, [])[1:] if row["at_top"]]

    @cached_property
    def _ranked(self) -> dict[str, dict[str, list[dict[Any, Any]]]]:
        rows = [
            found.rows[name] for case, found in self.results.items() for name in self.tried(case)
        ]
        return {clock: ranked_rows(rows, clock) for clock in ("device", "call")}

    def margin(self, case: Case, clock: str = "device") -> float | None:
        """How many times faster the winner is than PyTorch's own choice."""
        if not (ranking := self.ranking(case, clock)):
            return None
        baseline_us = self.results[case].time_us(BASELINE, clock)
        return baseline_us and baseline_us / min(ranking.values())

    def step_us(self, step: Step, clock: str) -> float | None:
        """Attention across all layers, with each case's winner."""
        rankings = [(self.ranking(case, clock), layers) for case, layers in step.layers.items()]
        if all(ranking for ranking, _ in rankings):
            return sum(layers * min(ranking.values()) for ranking, layers in rankings)
        return None

    def picks(self, clock: str = "device") -> list[Pick]:
        """One for each purpose. `clock` is for the purposes that do not imply their own."""
        return [self.pick(mix) for mix in self._mixes(clock) if mix.steps]

    def pick(self, mix: Mix) -> Pick:
        question, generation = self.question, self.generation
        if question.engine:
            if generation is None:
                return pick(mix, [], {}, None)
            settings = question.engine_settings(generation)
            return pick(mix, settings, self.results, generation, default=settings[0].name)
        steps = (each for step in mix.steps for each in (step, *step.parts))
        names = dict.fromkeys(n for step in steps for case in step.layers for n in self.tried(case))
        used = question.used
        best_us = {
            s: us for s in mix.steps if not mix.weighted and (us := self.step_us(s, mix.clock))
        }
        settings = list(map(backend_setting, names))
        return pick(mix, settings, self.results, generation, used, best_us)

    @property
    def captured(self) -> Captured | None:
        model = self.question.model
        return model if isinstance(model, Captured) else None

    def _mixes(self, clock: str) -> list[Mix]:
        question, engine = self.question, self.question.engine
        if self.captured:
            return [Mix("this program", clock, question.steps, weighted=True)]
        if engine and engine.serves:
            return [Mix("serving", clock, question.steps, weighted=True)]

        def rows(*stages: str) -> list[Step]:
            return [step for step in question.steps if step.stage in stages]

        if question.diffusion:
            purposes = _DIFFUSION_PURPOSES.items()
            return [Mix(name, clock, rows(stage), bool(engine)) for stage, name in purposes]
        if engine:
            # Generation launches small kernels one by one, so the host's time is what counts.
            return [
                Mix("training", clock, rows("training"), weighted=True),
                Mix("prefill" if rows("decode") else "inference", clock, rows("prefill"), True),
                Mix("generation", "call", rows("decode"), weighted=True),
            ]
        serving = Mix("serving", "device", question.traffic_steps, weighted=True)
        # Traffic that was only assumed gives way to the rows, where it has no answer.
        if not question.usage.traffic and not self.pick(serving).best:
            serving = Mix("serving", "device", rows(*SERVING), weighted=False)
        training = Mix("training", "device", rows("training"), weighted=False)
        if self.on_cpu:  # which has one clock, and no graphs
            return [serving, training]
        graphs = replace(serving, purpose="serving with CUDA graphs")
        return [graphs, replace(serving, purpose="eager serving", clock="call"), training]


def advise(
    model: Model | Captured,
    usage: Usage,
    runs: Sequence[Run],
    allowed: Sequence[str] = (),
    card: str | None = None,
) -> Advice:
    """Advises from stored results only: a case that was never measured gets no figure."""
    return answer(ask(model, usage, allowed), runs, card)


def answer(question: Question, runs: Sequence[Run], card: str | None = None) -> Advice:
    wanted = {case: {*names, *question.allowed} for case, names in question.needs.items()}
    found = find_results(runs, wanted)
    if question.engine and question.engine.serves:  # its kernels are all for GPUs
        found = {name: each for name, each in found.items() if not _on_cpu(each)}
    if card:
        card = _card(card, runs)
    elif isinstance(question.model, Captured) and question.model.device in found:
        card = question.model.device
    else:
        card = next(iter(found), None)
    return Advice(question, card, list(found), found.get(card or "", {}))


def answer_all(questions: Sequence[Question], runs: Sequence[Run]) -> list[Advice]:
    """The advice for each question on each card that has some of its cases, from one look-up."""
    wanted: dict[Case, set[str]] = defaultdict(set)
    for question in questions:
        for case, names in question.needs.items():
            wanted[case].update(names, question.allowed)
    found = find_results(runs, wanted)
    answers = []
    for question in questions:
        by_card = {
            card: own
            for card, results in found.items()
            if (own := {case: results[case] for case in question.needs if case in results})
        }
        answers += [Advice(question, card, list(by_card), own) for card, own in by_card.items()]
    return answers


def _on_cpu(results: dict[Case, CaseResults]) -> bool:
    return any(found["device_type"] == "cpu" for found in results.values())


def _card(text: str, runs: Sequence[Run]) -> str:
    known = list(dict.fromkeys(card for run in runs for card in run.devices))
    matches = [text] if text in known else [c for c in known if text.lower() in c.lower()]
    if not matches:
        raise unknown("card", text, known)
    if len(matches) > 1:
        raise InputError(f"card: {text!r} could be {' or '.join(matches)}")
    return matches[0]
