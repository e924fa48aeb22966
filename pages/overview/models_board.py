"""The Overview's boards of models: what was verified in an engine, and what to set for each."""

from functools import lru_cache, partial
from urllib.parse import urlencode

import streamlit as st

from attncore.advice.advice import answer
from attncore.advice.engines import ENGINES
from attncore.advice.question import ask
from attncore.advice.recommend import Recommendation, recommendations
from attncore.advice.stored import StoredResults
from attncore.advice.survey import for_presets
from attncore.models.presets import PRESETS
from attncore.report.board import KEY, board_html, board_table, whose
from attncore.report.text.advice import options_of
from attncore.report.units import listed
from attncore.store.runs import Store
from attncore.store.trials import Trial, list_verifications
from attncore.traffic.mixes import MIXES
from attncore.traffic.usage import Usage
from pages.widgets import text, url
from pages.widgets.downloads import download


def verified_board(with_examples: bool) -> None:
    found, others = _verified(with_examples, _what_is_stored())
    if not (found or others):
        return
    text.say("Verified in a real engine", "section")
    with st.container(border=True, gap="xsmall"):
        if found:
            st.html(board_table(found, _link))
            key = "The engine ran with random weights, and without its HTTP server."
            text.small(f"{key} {whose(found)}")
        if others:
            text.small(f"The Results page has trials of {listed(others)}.")


def models_board() -> None:
    with st.container(border=True, gap="xsmall"):
        with st.container(horizontal=True, vertical_alignment="center"):
            text.say("What to set for your model", "eyebrow")
            titles = {name: engine.title for name, engine in ENGINES.items()}
            engine = url.switch("Engine", "engine", titles, label_visibility="collapsed")
            traffic = "chat"
            if ENGINES[engine].serves:
                mixes = {name: f"{name} traffic" for name in MIXES}
                traffic = url.select("Traffic", "traffic", mixes, label_visibility="collapsed")
            if found := _advised(engine, traffic, _what_is_stored()):
                download("As one page", partial(_export, found), f"attncore-{engine}.html")
        if found:
            st.html(board_table(found, _link))
            text.small(f"{KEY} A name opens its advice.")
        else:
            text.small("No model has been measured for this. The Advisor page can measure yours.")


def _what_is_stored() -> object:
    """A cache's key, which changes with any run or trial."""
    store = Store()
    trials = tuple((each.path, len(each.trials)) for each in list_verifications(store)[0])
    return tuple(store.list().runs), trials


@lru_cache(maxsize=16)
def _advised(engine: str, traffic: str, stored: object) -> list[Recommendation]:
    return sorted(for_presets(engine, traffic, Store()), key=lambda each: not each.verified)


@lru_cache(maxsize=4)
def _verified(with_examples: bool, stored: object) -> tuple[list[Recommendation], list[str]]:
    """The verified advice, and the names of what else was served."""
    verifications, _ = list_verifications(Store(), examples=with_examples)
    trials = [trial for verification in verifications for trial in verification.trials]
    found = _verified_presets(trials)
    on_the_board = {each.question.subject_id for each in found}
    others = dict.fromkeys(
        f"{trial.model} on {trial.traffic}"
        for trial in trials
        if trial.tokens_per_s and trial.subject_id not in on_the_board
    )
    return found, list(others)


def _verified_presets(trials: list[Trial]) -> list[Recommendation]:
    """A trial does not hold its config or its log, so only presets on a named mix are found."""
    tried = dict.fromkeys(
        (t.model, t.engine, t.traffic, t.tensor_parallel, t.kv_dtype or "auto", t.device)
        for t in trials
    )
    asked = [
        (ask(PRESETS[model], engine, Usage(degree, kv_dtype=cache, traffic=MIXES[mix])), card)
        for model, engine, mix, degree, cache, card in tried
        if model in PRESETS and engine in ENGINES and mix in MIXES
        if degree in PRESETS[model].tensor_parallel_degrees
    ]
    if not asked:
        return []
    results = StoredResults(Store(), [question for question, _ in asked])
    found = (results.on_card(question, card) for question, card in asked)
    return [each for evidence in found for each in recommendations(evidence) if each.verified]


def _export(found: list[Recommendation]) -> str:
    asked = dict.fromkeys((each.question, each.card) for each in found)
    return board_html([answer(question, Store(), card) for question, card in asked])


def _link(recommendation: Recommendation) -> str:
    options = {"model": recommendation.question.model.name} | options_of(recommendation)
    options["tp"] = options.pop("tensor_parallel")
    return f"advisor?{urlencode({name: value for name, value in options.items() if value})}"
