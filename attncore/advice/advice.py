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
from attncore.advice.tiles import TileOption, tile_cases, tile_options
from attncore.advice.timing import SettingResult
from attncore.analysis.caveats import caveats_of
from attncore.caveat import Caveat, warning
from attncore.errors import InputError, unknown
from attncore.store.runs import Run, Store


@dataclass(frozen=True)
class CacheOption:
    """What is advised for a server whose cache has one dtype."""

    kv_dtype: str | None  # None: the model's own
    best: SettingResult
    error: float | None  # the largest relative error of its kernels, against the same cache


@dataclass(frozen=True)
class Advice:
    question: Question
    card: str | None  # None if nothing was measured
    arch: int | None
    cards: list[str]  # every card that has some of the cases
    recommendations: list[Recommendation]  # one for each purpose
    choices: list[CaseRanking]
    caches: list[CacheOption]  # a 16-bit and an FP8 cache side by side, if both have an answer
    tiles: list[TileOption]  # sliding tiles for a video model, beside the exact answer
    caveats: list[Caveat]
    origins: dict[str, int]  # how many cases and trials come from each kind of run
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
    other = question.with_other_cache()
    cases = {case for each in (question, other) if each for case in each.needs_of_every_card}
    stored = StoredResults(store, listing.runs, {*cases, *tile_cases(question)})
    measured = survey.results_by_card(question, stored)
    tried = stored.trials_by_card(question.subject_id)
    own = [
        name for name, some in tried.items() if "measured" in map(stored.origin_of, some.values())
    ]
    cards = list(dict.fromkeys([*own, *measured, *tried]))
    if card:
        card = _find_card(card, [*cards, *(name for run in listing.runs for name in run.devices)])
    elif question.program and question.program.device in cards:
        card = question.program.device
    else:
        card = next(iter(cards), None)
    results, trials = measured.get(card or "", {}), tried.get(card or "", {})
    question = survey.on_card_of(question, results)
    advised, choices = recommendations(question, results, trials), case_rankings(question, results)
    used = [each.verified for some in advised for each in some.results if each.verified]
    caches = [_cache_option(each, stored, card) for each in (question, other) if each and other]

    unreadable = [*listing.skipped, *stored.unreadable_trials]
    limits = [*question.caveats, *_about_rows(choices, advised, results)]
    limits += [warning("unreadable_run", error=error.rstrip(".")) for error in unreadable]
    if outdated := stored.outdated(question.needs):
        limits.append(warning("older_method", cases=len(outdated)))
    limits += caveats.about_recommendations(question, advised, results)
    if question.engine.takes_any_backend:
        limits += caveats.about_rankings(question, choices, results)

    times = [*(found["measured_at"] for found in results.values()), *(t.measured_at for t in used)]
    has_answer = any(each.best for each in advised)
    return Advice(
        question,
        card,
        arch_of(results),
        cards,
        advised,
        choices,
        sorted(filter(None, caches), key=lambda each: bool(each.kv_dtype)) if all(caches) else [],
        tile_options(question, advised[0], stored, results) if advised else [],
        sorted(limits, key=lambda caveat: -caveat.severity),
        origins=dict(
            Counter([*(found.origin for found in results.values()), *map(stored.origin_of, used)])
        ),
        measured_at=max(times, default=None),
        alternatives=[] if has_answer else _alternatives(question, store, listing.runs),
    )


def _cache_option(
    question: Question, stored: StoredResults, card: str | None
) -> CacheOption | None:
    results = survey.results_by_card(question, stored).get(card or "", {})
    trials = stored.trials_by_card(question.subject_id).get(card or "", {})
    [serving] = recommendations(survey.on_card_of(question, results), results, trials)
    tried = (each for each in serving.results if each.verified)
    if not (best := serving.best or next(tried, None)):
        return None
    needs = best.setting.needs(serving.scenario.steps) if best.times else []
    errors = [results[case].rows[str(backend)]["rel_error"] for case, backend in needs]
    return CacheOption(question.deployment.kv_dtype, best, max(filter(None, errors), default=None))


def _about_rows(
    choices: Sequence[CaseRanking], advised: Sequence[Recommendation], results: CardResults
) -> list[Caveat]:
    """The caveats of the rows that the advice shows a time from."""
    rows = [row for choice in choices for row in choice.rows.values()]
    for recommendation in advised:
        for result in (each for each in recommendation.ranked if each.times):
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


def _find_card(text: str, cards: Sequence[str]) -> str:
    known = list(dict.fromkeys(cards))
    matches = [text] if text in known else [c for c in known if text.lower() in c.lower()]
    if not matches:
        raise unknown("card", text, known)
    if len(matches) > 1:
        raise InputError(f"card: {text!r} could be {' or '.join(matches)}")
    return matches[0]
