"""The Overview's board of models: each engine's default, the best setting and the gain."""

from functools import lru_cache
from html import escape
from urllib.parse import urlencode

import streamlit as st

from attncore.advice.engines import ENGINES
from attncore.advice.recommend import Recommendation
from attncore.advice.survey import for_presets
from attncore.report.text.recommendation import in_brief
from attncore.store.runs import Run, Store
from attncore.store.trials import list_verifications
from attncore.traffic.mixes import MIXES
from pages.widgets import text, url

_HEADINGS = ("model", "card", "default", "best setting", "attention in a step, or throughput")


def models_board(runs: list[Run]) -> None:
    with st.container(border=True, gap="xsmall"):
        with st.container(horizontal=True, vertical_alignment="center"):
            text.say("What to set for your model", "eyebrow")
            titles = {name: engine.title for name, engine in ENGINES.items()}
            engine = url.switch("Engine", "engine", titles, label_visibility="collapsed")
            traffic = "chat"
            if ENGINES[engine].serves:
                mixes = {name: f"{name} traffic" for name in MIXES}
                traffic = url.select("Traffic", "traffic", mixes, label_visibility="collapsed")
        trials = tuple((each.id, len(each.trials)) for each in list_verifications(Store())[0])
        if table := _table(engine, traffic, tuple(runs), trials):
            st.html(table)
            text.small(
                "A time is that of attention kernels alone, and not a whole server's or program's. "
                "Verified tokens/s are the real engine's. Gains are over the default. "
                "A model's name opens its advice."
            )
        else:
            text.small("No model has been measured for this. The Advisor page can measure yours.")


@lru_cache(maxsize=16)
def _table(engine: str, traffic: str, runs: tuple[Run, ...], trials: object) -> str:
    """`runs` and `trials` are only parts of the cache's key."""
    rows = map(_cells, for_presets(engine, traffic, Store()))
    head = "".join(f"<th>{heading}</th>" for heading in _HEADINGS)
    body = "".join(f"<tr>{cells}</tr>" for cells in rows)
    return body and f'<div class="board"><table class="facts"><tr>{head}</tr>{body}</table></div>'


def _cells(recommendation: Recommendation) -> str:
    question, best, default = recommendation.question, recommendation.best, recommendation.default
    assert best and recommendation.card
    model, degree = question.model, question.deployment.tensor_parallel
    traffic = question.deployment.usage.traffic
    link = {"model": model.name, "engine": question.engine.name, "card": recommendation.card}
    link |= {"traffic": traffic.name} if traffic else {}
    name = f'<a href="advisor?{escape(urlencode(link))}">{escape(model.name)}</a>'
    if len(question.plan.scenarios) > 1:
        name += f", {escape(recommendation.scenario.purpose)}"
    if question.plan.schedule and question.plan.schedule.warnings:
        name += " (see its notes)"
    card = recommendation.card.removeprefix("NVIDIA ")
    setting = "keep the default" if recommendation.keeps_default else f"<b>{escape(best.name)}</b>"
    time = escape(in_brief(recommendation))
    cards = f"{degree} × {card}" if degree > 1 else card
    cells = (name, escape(cards), escape(default.name if default else "none"), setting, time)
    return "".join(f'<td class="short">{cell}</td>' for cell in cells)
