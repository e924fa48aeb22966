"""Many questions at once: which of them do a GPU's stored results answer?"""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from attncore.advice.engines import ENGINES
from attncore.advice.question import Question, ask, engines_for
from attncore.advice.recommend import Recommendation, recommendations
from attncore.advice.stored import StoredResults
from attncore.backends.capabilities import CPU
from attncore.cases.case import Case
from attncore.errors import InputError
from attncore.models.model import Model
from attncore.models.presets import PRESETS
from attncore.store.run_file import Run
from attncore.store.runs import Store
from attncore.traffic.mixes import MIXES
from attncore.traffic.usage import Usage

_SHAPE = ["heads_q", "heads_kv", "head_dim", "kv_dtype", "workload"]


def for_presets(engine: str, mix: str, store: Store) -> list[Recommendation]:
    """The mix of traffic counts only for an engine that serves."""
    usage = Usage(traffic=MIXES[mix] if ENGINES[engine].serves else None)
    models = [model for model in PRESETS.values() if engine in engines_for(model)]
    return _advised([ask(model, engine, usage) for model in models], store)


def for_model(question: Question, store: Store) -> list[Recommendation]:
    """At each tensor-parallel degree, the usual one first; for each engine, mix and cache.

    Before those comes the question's own log, if it has one, in its own engine.
    """
    model, stored_heads = question.model, {heads for heads, *_ in _stored_shapes(store)}
    degrees = sorted(model.tensor_parallel_degrees, key=lambda n: n != model.usual_tensor_parallel)
    degrees = [n for n in degrees if model.layers[0].heads_per_gpu(n)[0] in stored_heads]
    on_its_log = [
        ask(model, question.engine.name, Usage(degree, kv_dtype=cache, traffic=question.log))
        for degree, cache in itertools.product(degrees, _caches(model))
        if question.log and question.engine.serves
    ]
    on_mixes = [each for degree in degrees for each in _questions(model, degree)]
    return _advised(on_its_log + on_mixes, store)


def _caches(model: Model) -> tuple[str | None, ...]:
    return None, "auto" if model.kv_dtype else "fp8"


def _questions(model: Model, degree: int) -> Iterator[Question]:
    caches = _caches(model)
    for engine in engines_for(model):
        usages = [Usage(degree)]
        if ENGINES[engine].serves:
            usages = [Usage(degree, kv_dtype=c, traffic=t) for c in caches for t in MIXES.values()]
        with suppress(InputError):  # a diffusion config has no length of its own
            yield from [ask(model, engine, usage) for usage in usages]


def _advised(questions: list[Question], store: Store) -> list[Recommendation]:
    shapes = _stored_shapes(store)
    promising = [each for each in questions if shapes & set(map(_shape, each.plan.cases))]
    stored = StoredResults(store, promising)
    found = (evidence for question in promising for evidence in stored.on_every_card(question))
    on_gpus = (evidence for evidence in found if evidence.arch != CPU)
    return [each for evidence in on_gpus for each in recommendations(evidence) if each.best]


def _shape(case: Case) -> tuple[object, ...]:
    return tuple(getattr(case, name) for name in _SHAPE)


def _stored_shapes(store: Store) -> set[tuple[object, ...]]:
    present = (run for run in store.list().runs if run.path.exists())  # or was deleted just now
    return {shape for run in present for shape in _shapes_in(run)}


@lru_cache(maxsize=8192)
def _shapes_in(run: Run) -> set[tuple[object, ...]]:
    distinct = run.table(_SHAPE).group_by(_SHAPE).aggregate([])
    return {tuple(row[name] for name in _SHAPE) for row in distinct.to_pylist()}
