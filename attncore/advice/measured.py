"""The settings for which stored results do have an answer."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from attncore.advice.advise import Advice, answer
from attncore.advice.engines import ENGINES
from attncore.advice.model import Model
from attncore.advice.question import Question, ask, cases_of, engines_for
from attncore.advice.steps import Usage
from attncore.advice.traffic import MIXES
from attncore.errors import InputError
from attncore.store.runs import Run


def measured_advice(model: Model, runs: Sequence[Run]) -> list[Advice]:
    """Advice that recommends something: at each tensor-parallel degree, for each engine, named
    traffic, cache dtype and card."""
    stored = _stored_cases(runs)
    found = []
    for question in _questions(model, set(stored)):
        cases = cases_of(question.steps)
        if any(case.id in stored.get(case.heads_q, ()) for case in cases):
            first = answer(question, runs)
            found += [first, *(answer(question, runs, card) for card in first.cards[1:])]
    return [advice for advice in found if any(pick.best for pick in advice.picks())]


def advice_elsewhere(advice: Advice, runs: Sequence[Run]) -> list[Advice]:
    """What to point to, if this advice lacks measurements."""
    question = advice.question
    if not isinstance(question.model, Model) or (advice.results and not advice.unmeasured):
        return []
    found = measured_advice(question.model, runs)
    asked = (advice.card, question.engine, question.allowed, advice.cases)
    return [a for a in found if (a.card, a.question.engine, a.question.allowed, a.cases) != asked]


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
    for degree in model.tensor_parallel_degrees:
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
