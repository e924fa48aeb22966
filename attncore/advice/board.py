"""One engine's advice for every preset that has measurements, side by side."""

from collections.abc import Sequence
from dataclasses import dataclass

from attncore.advice.advise import Advice, answer_all
from attncore.advice.engines import ENGINES
from attncore.advice.picks import Pick
from attncore.advice.presets import PRESETS
from attncore.advice.question import ask, engines_for
from attncore.advice.steps import Usage
from attncore.advice.traffic import MIXES
from attncore.store.runs import Run


@dataclass(frozen=True)
class Entry:
    """A model on a card, at its usual tensor-parallel degree."""

    advice: Advice
    pick: Pick  # it has a default and a recommendation


def board(engine: str, traffic: str, runs: Sequence[Run]) -> list[Entry]:
    """`traffic` names a mix, and counts only for an engine that serves."""
    mix = MIXES[traffic] if ENGINES[engine].serves else None
    questions = [
        ask(model, Usage(model.usual_tensor_parallel or 1, engine=engine, traffic=mix))
        for model in PRESETS.values()
        if engine in engines_for(model)
    ]
    return [
        Entry(advice, pick)
        for advice in answer_all(questions, runs)
        if not advice.unmeasured and not advice.on_cpu
        for pick in advice.picks()
        if pick.best and pick.default
    ]
