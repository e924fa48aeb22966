"""The whole answer to a question. The terminal, the page, the HTML and the JSON all show it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import pandas as pd

from attncore.advice import caveats, survey
from attncore.advice.question import Question
from attncore.advice.rankings import CaseRanking, case_rankings
from attncore.advice.recommend import Recommendation, arch_of, recommendations
from attncore.advice.stored import CardResults, StoredResults
from attncore.advice.survey import Answered
from attncore.analysis.caveats import caveats_of
from attncore.caveat import Caveat, warning
from attncore.errors import InputError, unknown
from attncore.store.runs import Run, Store


@dataclass(frozen=True)
class Advice:
    question: Question
    card: str | None  # None if nothing was measured
    arch: int | None
    cards: list[str]  # every card that has some of the cases
    recommendations: list[Recommendation]  # one for each purpose
    choices: list[CaseRanking]
    caveats: list[Caveat]
    origins: dict[str, int]  # how many cases come from each kind of run
    measured_at: datetime | None  # of the newest
    # Where nothing is advised: the questions on this model, or else on others, that have answers.
    alternatives: list[Answered]

    @property
    def unmeasured(self) -> list[CaseRanking]:
        return list({each.case: each for each in self.choices if not each.rows}.values())

    @property
    def could_be_improved(self) -> bool:
        """Whether some result is missing, or is not the user's own."""
        has_gaps = any(choice.untried for choice in self.choices)
        return has_gaps or set(self.origins) != {"measured"}

    def gpu_time_saved(self, recommendation: Recommendation) -> float | None:
        """As a share of a captured program's, if the advice is for the card that it ran on."""
        program, gain = self.question.program, recommendation.gain
        if program and program.gpu_share and program.device == self.card and gain:
            return program.gpu_share * (1 - 1 / gain)
        return None


def answer(question: Question, store: Store, card: str | None = None) -> Advice:
    """Advises from stored results only: a case that was never measured gets no figure."""
    listing = store.list()
    stored = StoredResults(store, listing.runs, question.needs)
    cards = survey.results_by_card(question, stored)
    if card:
        card = _find_card(card, listing.runs)
    elif question.program and question.program.device in cards:
        card = question.program.device
    else:
        card = next(iter(cards), None)
    results = cards.get(card or "", {})
    advised, choices = recommendations(question, results), case_rankings(question, results)

    limits = [*question.caveats, *_about_rows(choices, advised, results)]
    limits += [warning("unreadable_run", error=error.rstrip(".")) for error in listing.skipped]
    if outdated := stored.outdated(question.needs):
        limits.append(warning("older_method", cases=len(outdated)))
    limits += caveats.about_recommendations(question, advised, results)
    if question.engine.takes_any_backend:
        limits += caveats.about_rankings(question, choices, results)

    has_answer = any(each.best for each in advised)
    return Advice(
        question,
        card,
        arch_of(results),
        list(cards),
        advised,
        choices,
        sorted(limits, key=lambda caveat: -caveat.severity),
        origins=dict(Counter(found.origin for found in results.values())),
        measured_at=max((found["measured_at"] for found in results.values()), default=None),
        alternatives=[] if has_answer else _alternatives(question, store, listing.runs),
    )


def _about_rows(
    choices: Sequence[CaseRanking], advised: Sequence[Recommendation], results: CardResults
) -> list[Caveat]:
    """The caveats of the rows that the advice shows a time from."""
    rows = [row for choice in choices for row in choice.rows.values()]
    for recommendation in advised:
        for result in recommendation.ranked:
            needs = result.setting.needs(recommendation.scenario.steps)
            rows += [results[case].rows[str(backend)] for case, backend in needs]
    if not rows:
        return []
    return caveats_of(pd.DataFrame(rows).drop_duplicates(["case_id", "backend"]))


def _alternatives(question: Question, store: Store, runs: Sequence[Run]) -> list[Answered]:
    if question.program or question.model.estimated:
        return []
    found = survey.for_model(question.model, store, runs)
    return found or survey.for_presets(question.engine.name, "chat", store, runs)


def _find_card(text: str, runs: Sequence[Run]) -> str:
    known = list(dict.fromkeys(card for run in runs for card in run.devices))
    matches = [text] if text in known else [c for c in known if text.lower() in c.lower()]
    if not matches:
        raise unknown("card", text, known)
    if len(matches) > 1:
        raise InputError(f"card: {text!r} could be {' or '.join(matches)}")
    return matches[0]
