"""The Overview's board of models: each engine's default, the best setting and the gain."""

from functools import lru_cache
from html import escape
from urllib.parse import urlencode

import streamlit as st

from attncore.advice.board import Entry, board
from attncore.advice.engines import ENGINES
from attncore.advice.traffic import MIXES
from attncore.advice.verdict import percent, proviso
from attncore.report import units
from attncore.store.runs import Run
from pages.shared import text, url

_HEADINGS = ("model", "card", "default", "best setting", "attention in a step")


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
        if table := _table(engine, traffic, tuple(runs)):
            st.html(table)
            text.small(
                "This is the time of attention kernels alone: not of a whole server or program, "
                "nor of planning on the host. A model's name opens its advice."
            )
        else:
            text.small("No model has been measured for this. The Advisor page can measure yours.")


@lru_cache(maxsize=16)
def _table(engine: str, traffic: str, runs: tuple[Run, ...]) -> str:
    if not (entries := board(engine, traffic, runs)):
        return ""
    head = "".join(f"<th>{heading}</th>" for heading in _HEADINGS)
    rows = "".join(f"<tr>{_cells(entry)}</tr>" for entry in entries)
    return f'<div class="board"><table class="facts"><tr>{head}</tr>{rows}</table></div>'


def _cells(entry: Entry) -> str:
    advice, pick = entry.advice, entry.pick
    assert pick.best and pick.default and advice.card
    model, usage = advice.question.model, advice.question.usage
    link = {"model": model.name, "engine": usage.engine, "tp": usage.tensor_parallel}
    link |= {"card": advice.card} | ({"traffic": usage.traffic.name} if usage.traffic else {})
    name = f'<a href="advisor?{escape(urlencode(link))}">{escape(model.name)}</a>'
    if len(advice.picks()) > 1:
        name += f", {escape(pick.mix.purpose)}"
    card = advice.card.removeprefix("NVIDIA ")
    time = units.duration(pick.best.total())
    if pick.keeps_default:
        best, gain = "keep the default", time
    else:
        best = f"<b>{escape(pick.best.setting.name)}</b>"
        saved = f"{percent(1 - 1 / pick.gain)} less" if pick.gain else "the default fails"
        gain = f"{time}, <b>{saved}</b>"
    if condition := proviso(advice, pick):
        gain += f", {escape(condition)}"
    cards = f"{usage.tensor_parallel} × {card}" if usage.tensor_parallel > 1 else card
    cells = (name, escape(cards), escape(pick.default.setting.name), best, gain)
    return "".join(f'<td class="short">{cell}</td>' for cell in cells)
