"""Many questions at once: which of them do the stored results answer?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from attncore.advice.engines import ENGINES
from attncore.advice.question import Question, ask, engines_for
from attncore.advice.recommend import Recommendation, arch_of, recommendations
from attncore.advice.stored import CardResults, StoredResults
from attncore.backends.capabilities import CPU
from attncore.errors import InputError
from attncore.models.model import Model
from attncore.models.presets import PRESETS
from attncore.store.runs import Run, Store
from attncore.traffic.mixes import MIXES
from attncore.traffic.steps import cases_of
from attncore.traffic.usage import Usage


@dataclass(frozen=True)
class Answered:
    """A question for which a GPU's results give at least one recommendation."""

    question: Question
    card: str
    recommendations: list[Recommendation]  # each has a best setting


def results_by_card(question: Question, stored: StoredResults) -> dict[str, CardResults]:
    needs = question.needs_of_every_card
    cards = stored.by_card({c: {*n, *question.allowed} for c, n in needs.items()})
    if not question.engine.serves:
        return cards
    own = {
        card: {c: r for c, r in results.items() if c in on_card_of(question, results).needs}
        for card, results in cards.items()
    }
    return {card: results for card, results in own.items() if results and arch_of(results) != CPU}


def on_card_of(question: Question, results: CardResults) -> Question:
    """The question with the steps that its engine runs on the card of these results."""
    found = next(iter(results.values()), None)
    return question.on_card(found["device"], found["device_memory_bytes"]) if found else question


def for_presets(engine: str, traffic: str, store: Store, runs: Sequence[Run]) -> list[Answered]:
    """`traffic` names a mix, and counts only for an engine that serves."""
    usage = Usage(traffic=MIXES[traffic] if ENGINES[engine].serves else None)
    models = [model for model in PRESETS.values() if engine in engines_for(model)]
    return _answered([ask(model, engine, usage) for model in models], store, runs)


def for_model(model: Model, store: Store, runs: Sequence[Run]) -> list[Answered]:
    """At each tensor-parallel degree, the usual one first; for each engine, mix and cache."""
    stored_heads = _stored_values(runs, "heads_q")
    degrees = sorted(model.tensor_parallel_degrees, key=lambda n: n != model.usual_tensor_parallel)
    degrees = [n for n in degrees if model.layers[0].heads_per_gpu(n)[0] in stored_heads]
    return _answered([each for n in degrees for each in _questions(model, n)], store, runs)


def _questions(model: Model, degree: int) -> Iterator[Question]:
    caches = (None, "auto" if model.kv_dtype else "fp8")
    for engine in engines_for(model):
        usages = [Usage(degree)]
        if ENGINES[engine].serves:
            usages = [Usage(degree, kv_dtype=c, traffic=t) for c in caches for t in MIXES.values()]
        try:
            yield from [ask(model, engine, usage) for usage in usages]
        except InputError:
            continue  # a diffusion config has no length of its own


def _answered(questions: list[Question], store: Store, runs: Sequence[Run]) -> list[Answered]:
    stored_ids = _stored_values(runs, "case_id")
    promising = [
        question
        for question in questions
        if any(
            case.id in stored_ids
            for scenario in question.plan.scenarios
            for case in cases_of(scenario.steps)
        )
    ]
    stored = StoredResults(
        store, runs, {case for each in promising for case in each.needs_of_every_card}
    )
    found = []
    for question in promising:
        trials = stored.trials_by_card(question.subject_id)
        for card, results in results_by_card(question, stored).items():
            asked = on_card_of(question, results)
            advised = [r for r in recommendations(asked, results, trials.get(card, {})) if r.best]
            if advised and arch_of(results) != CPU:
                found.append(Answered(asked, card, advised))
    return found


def _stored_values(runs: Sequence[Run], column: str) -> set[object]:
    present = (run for run in runs if run.path.exists())  # or else it was deleted just now
    return {value for run in present for value in run.table([column])[column].unique().to_pylist()}
