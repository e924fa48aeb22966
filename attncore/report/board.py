"""The board of models: for each, the setting, its gain, and how we know."""

import re
from collections.abc import Callable, Iterator, Sequence
from html import escape

from attncore.advice.advice import Advice
from attncore.advice.recommend import Recommendation
from attncore.report.document import page
from attncore.report.markup import paragraph
from attncore.report.text import advice as words
from attncore.report.text import board as cell_words
from attncore.report.text import caveats
from attncore.report.text import recommendation as verdict
from attncore.report.units import listed

_HEADINGS = ("model", "setting", "gain over the default", "how we know")
KEY = (
    "A verified gain is in the real engine's throughput. Any other is in the time of attention "
    "kernels alone, and a whole server or program gains less."
)

Link = Callable[[Recommendation], str]  # gives the address of its advice


def board_table(found: Sequence[Recommendation], link: Link | None = None) -> str:
    head = "".join(f"<th>{heading}</th>" for heading in _HEADINGS)
    body = "".join(f"<tr>{_cells(each, link)}</tr>" for each in found)
    return f'<table class="facts stacked board"><tr>{head}</tr>{body}</table>'


def whose(found: Sequence[Recommendation]) -> str:
    """A reader should know when we advise our own kernel."""
    is_ours = any("ATTNCORE" in (each.setting or "") for each in found)
    return "ATTNCORE is this project's own kernel." if is_ours else ""


def board_html(advice: Sequence[Advice]) -> str:
    """One page that opens offline, with every note that the models' own advice has."""
    title = f"What to set in {listed(sorted({each.question.engine.title for each in advice}))}"
    found = [each for some in advice for each in some.recommendations]
    key = f"{KEY} {whose(found)}".strip()
    body = [f"<h1>{escape(title)}</h1>", paragraph(key), board_table(found)]
    body += [paragraph(note, "notice warn") for note in _notes(advice, _warnings)]
    body += [paragraph(note, "small") for note in _notes(advice, _small_print)]
    return page(title, body)


def _cells(recommendation: Recommendation, link: Link | None) -> str:
    question = recommendation.question
    name = f"<b>{escape(question.model.name)}</b>"
    if link:
        name = f'<a href="{escape(link(recommendation))}">{name}</a>'
        if caveats.warnings(question.caveats):
            name += " (see its notes)"
    gain = escape(cell_words.gain(recommendation))
    gain = f"<b>{gain}</b>" if recommendation.verified else gain
    how, figure = cell_words.evidence(recommendation)
    cells = (
        name + _beneath(_conditions(recommendation)),
        _setting(recommendation),
        gain + _beneath(cell_words.beside_the_gain(recommendation)),
        escape(how) + _beneath(figure),
    )
    return "".join(f'<td class="whole">{cell}</td>' for cell in cells)


def _setting(recommendation: Recommendation) -> str:
    """A default that is kept needs no flags, unless they are what makes it the default."""
    question, default = recommendation.question, recommendation.default
    images_off = any(caveat.kind == "images_off" for caveat in question.caveats)
    shown = escape(verdict.headline(recommendation))
    if recommendation.keeps_default and not images_off:
        return shown
    if recommendation.setting:
        flags = re.split(" (?=--)", recommendation.setting)  # so that a line breaks between them
        shown = " ".join(f"<code>{escape(flag)}</code>" for flag in flags)
    if not (recommendation.best and default):
        return shown
    role = "the default" if recommendation.keeps_default else f"in place of {default.name}"
    cache = " on an FP8 cache" if question.deployment.kv_dtype else ""
    images = ", with image inputs off" if images_off else ""
    return shown + _beneath(role + cache + images)


def _beneath(text: str) -> str:
    return f'<br><span class="small">{escape(text)}</span>' if text else ""


def _conditions(recommendation: Recommendation) -> str:
    question, card = recommendation.question, (recommendation.card or "").removeprefix("NVIDIA ")
    degree, schedule = question.deployment.tensor_parallel, question.plan.schedule
    parts = (
        recommendation.scenario.purpose if len(question.plan.scenarios) > 1 else "",
        cell_words.traffic(schedule) if schedule and question.engine.serves else "",
        "FP8 cache" if question.deployment.kv_dtype else "",
        f"{degree} × {card}" if degree > 1 and card else card,
    )
    return " · ".join(filter(None, parts))


def _warnings(advice: Advice) -> list[str]:
    return [*caveats.warnings(advice.caveats), words.gap(advice)]


def _small_print(advice: Advice) -> list[str]:
    return [words.source(advice), *caveats.small_print(advice.caveats)]


def _notes(advice: Sequence[Advice], notes_of: Callable[[Advice], list[str]]) -> Iterator[str]:
    """Each note once. One that is not about every model says which."""
    about: dict[str, list[Advice]] = {}
    for each in advice:
        for note in dict.fromkeys(filter(None, notes_of(each))):
            about.setdefault(note, []).append(each)
    for note, some in about.items():
        names = ", ".join(dict.fromkeys(_name(each, some, advice) for each in some))
        yield note if len(some) == len(advice) else f"{names}: {note}"


def _name(one: Advice, some: Sequence[Advice], every: Sequence[Advice]) -> str:
    """A model's, and its card's too if a note is about only `some` of that model's cards."""
    name = one.question.model.name
    if not one.card or _cards_of(name, some) == _cards_of(name, every):
        return name
    return f"{name} on {one.card.removeprefix('NVIDIA ')}"


def _cards_of(model: str, advice: Sequence[Advice]) -> set[str | None]:
    return {each.card for each in advice if each.question.model.name == model}
