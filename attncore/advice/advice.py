"""The whole answer to a question. The terminal, the page, the HTML and the JSON all show it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from attncore.advice import caveats, survey
from attncore.advice.caches import CacheOption, about_caches, cache_options
from attncore.advice.question import Question
from attncore.advice.rankings import CaseRanking, case_rankings
from attncore.advice.recommend import Recommendation, recommendations
from attncore.advice.stored import Evidence, StoredResults
from attncore.advice.tiles import TileOption, tile_cases, tile_options
from attncore.caveat import Caveat, warning
from attncore.errors import InputError, unknown
from attncore.store.runs import Store


@dataclass(frozen=True)
class Advice:
    question: Question
    card: str | None  # None if nothing was measured
    arch: int | None
    cards: list[str]  # every card that has some of the cases
    recommendations: list[Recommendation]  # one for each purpose
    choices: list[CaseRanking]
    caches: list[CacheOption]  # a 16-bit cache and an FP8 one, if both have an answer
    tiles: list[TileOption]  # sliding tiles for a video model, beside the exact answer
    caveats: list[Caveat]
    origins: dict[str, int]  # how many cases and trials come from each kind of run
    measured_at: datetime | None  # of the newest
    store: Store

    @cached_property
    def alternatives(self) -> list[Recommendation]:
        """Where nothing is advised: one for each answered question on this model, or on others."""
        question, has_answer = self.question, any(each.best for each in self.recommendations)
        if has_answer or question.program or question.model.estimated:
            return []
        found = survey.for_model(question, self.store)
        found = found or survey.for_presets(question.engine.name, "chat", self.store)
        return list({(each.question, each.card): each for each in found}.values())

    @property
    def unmeasured(self) -> list[CaseRanking]:
        """The cases with no result, or with none of a default that is needed for an answer."""
        needed = {
            call
            for each in self.recommendations
            if each.default and not each.best
            for call in each.default.setting.needs(each.scenario.steps)
        }
        lacking = (
            choice
            for choice in self.choices
            if not choice.rows or any((choice.case, name) in needed for name in choice.untried)
        )
        return list({choice.case: choice for choice in lacking}.values())

    @property
    def is_left_open(self) -> bool:
        """Whether a default is kept only because a rival's gain is within an estimate's error."""
        return any(each.may_be_faster for each in self.recommendations)

    @property
    def has_grid(self) -> bool:
        """Whether a grid tells of unmeasured steps. With no answer, only the default's counts."""
        return any(
            result.rests_on_a_grid
            for each in self.recommendations
            for result in ([each.default] if each.default and not each.best else each.results)
        )

    @property
    def could_be_improved(self) -> bool:
        """Whether some result is missing, or is not the user's own."""
        has_gaps = any(choice.untried for choice in self.choices)
        return has_gaps or set(self.origins) != {"measured"}


def answer(question: Question, store: Store, card: str | None = None) -> Advice:
    """Advises from stored results only: those of its own cases, or else those of a grid."""
    other = question.with_other_cache()
    stored = StoredResults(store, [question, other] if other else [question], tile_cases(question))
    on_each_card = stored.on_every_card(question)
    cards = [each.card for each in on_each_card if each.card]
    if card:
        card = _find_card(card, [*cards, *(name for run in stored.runs for name in run.devices)])
    elif question.program and question.program.device in cards:
        card = question.program.device
    else:
        card = _usual_card(on_each_card)
    evidence = stored.on_card(question, card)
    question = evidence.question
    advised, choices = recommendations(evidence), case_rankings(evidence)

    limits = [*question.caveats, *caveats.about_rows(choices, advised)]
    limits += [warning("unreadable_run", error=error.rstrip(".")) for error in stored.unreadable]
    if outdated := stored.outdated(question.needs):
        limits.append(warning("older_method", cases=len(outdated)))
    limits += caveats.about_recommendations(evidence, advised)
    if question.engine.takes_any_backend:
        limits += caveats.about_rankings(evidence, choices)

    caches = cache_options(advised + recommendations(stored.on_card(other, card))) if other else []
    limits += about_caches(caches, question.deployment.kv_dtype)
    trials = [trial for each in advised for trial in each.trials]
    sources = [(each["origin"], each["measured_at"]) for each in evidence.sources]
    sources += [(evidence.trials_origin, trial.measured_at) for trial in trials]
    return Advice(
        question,
        card,
        evidence.arch,
        cards,
        advised,
        choices,
        caches,
        tile_options(advised[0], stored) if advised else [],
        sorted(limits, key=lambda caveat: -caveat.severity),
        origins=Counter(origin for origin, _ in sources),
        measured_at=max((time for _, time in sources), default=None),
        store=store,
    )


def _usual_card(likeliest_first: Sequence[Evidence]) -> str | None:
    """A card of the examples that has no answer gives way to one that has."""
    for evidence in likeliest_first:
        origins = {evidence.trials_origin, *(row["origin"] for row in evidence.sources)}
        if origins - {None, "example"} or any(each.best for each in recommendations(evidence)):
            return evidence.card
    return likeliest_first[0].card if likeliest_first else None


def _find_card(text: str, cards: Sequence[str]) -> str:
    known = list(dict.fromkeys(cards))
    matches = [text] if text in known else [c for c in known if text.lower() in c.lower()]
    if not matches:
        raise unknown("card", text, known)
    if len(matches) > 1:
        raise InputError(f"card: {text!r} could be {' or '.join(matches)}")
    return matches[0]
