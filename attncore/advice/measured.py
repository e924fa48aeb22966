"""The settings for which stored results do have an answer."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from attncore.advice.advise import Advice, answer
from attncore.advice.engines import ENGINES
from attncore.advice.model import Model
from attncore.advice.picks import Pick
from attncore.advice.presets import PRESETS
from attncore.advice.question import Question, ask, cases_of, engines_for
from attncore.advice.steps import Usage
from attncore.advice.traffic import MIXES
from attncore.errors import InputError
from attncore.store.runs import Run


def measured_advice(model: Model, runs: Sequence[Run]) -> list[Advice]:
    """Advice that recommends something: at each tensor-parallel degree, for each engine, named
    traffic, cache dtype and card. The model's usual degree comes first."""
    stored = _stored_cases(runs)
    found = []
    for question in _questions(model, set(stored)):
        cases = cases_of([*question.steps, *question.traffic_steps])
        if any(case.id in stored.get(case.heads_q, ()) for case in cases):
            first = answer(question, runs)
            found += [first, *(answer(question, runs, card) for card in first.cards[1:])]
    return [advice for advice in found if any(map(_is_whole, advice.picks()))]


def _is_whole(pick: Pick) -> bool:
    return pick.best is not None and len(pick.measured) == len(pick.mix.steps)


def advice_elsewhere(advice: Advice, runs: Sequence[Run]) -> list[Advice]:
    """What to point to, if this advice lacks measurements."""
    question = advice.question
    complete = not advice.unmeasured and any(pick.best for pick in advice.picks())
    if complete or not isinstance(question.model, Model):
        return []
    found = measured_advice(question.model, runs)
    asked = (advice.card, question.engine, question.allowed, advice.cases)
    return [a for a in found if (a.card, a.question.engine, a.question.allowed, a.cases) != asked]


def measured_presets(advice: Advice, runs: Sequence[Run]) -> list[Model]:
    """For advice with no results: the presets that have some, with the same engine."""
    if advice.results or advice.captured:
        return []
    stored = set().union(*_stored_cases(runs).values())
    found = []
    for model in PRESETS.values():
        engine = advice.question.usage.engine or engines_for(model)[0]
        if engine in engines_for(model):
            question = ask(model, Usage(model.usual_tensor_parallel or 1, engine=engine))
            if all(case.id in stored for step in question.steps for case in step.layers):
                found.append(model)
    return found


def _stored_cases(runs: Sequence[Run]) -> dict[int, set[str]]:
    """Case ids, by their query heads."""
    stored = defaultdict(set)
    for run in runs:
        try:
            table = run.table(["heads_q", "case_id"])
        except InputError:
            continue  # deleted or damaged since it was listed
        for row in table.group_by(table.column_names).aggregate([]).to_pylist():
            stored[row["heads_q"]].add(row["case_id"])
    return stored


def _questions(model: Model, query_heads: set[int]) -> Iterator[Question]:
    other_cache = "auto" if model.kv_dtype else "fp8"
    usual = model.usual_tensor_parallel
    for degree in sorted(model.tensor_parallel_degrees, key=lambda degree: degree != usual):
        if model.layers[0].heads_per_gpu(degree)[0] not in query_heads:
            continue
        usages = []
        for engine in engines_for(model):
            usage = Usage(degree, engine=engine)
            if ENGINES[engine].serves:
                caches = (None, other_cache)
                usages += [
                    replace(usage, traffic=t, kv_dtype=c) for c in caches for t in MIXES.values()
                ]
            else:
                usages.append(usage)
        for usage in (*usages, Usage(degree)):
            try:
                yield ask(model, usage)
            except InputError:
                continue  # a diffusion config has no length of its own
