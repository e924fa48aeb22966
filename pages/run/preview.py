"""What a run will measure: its cases, their memory, and which backend can run which."""

import re
from collections import Counter
from html import escape
from pathlib import Path

import streamlit as st

from attncore.cases.case import Case
from attncore.cases.describe import describe
from attncore.errors import InputError
from attncore.jobs.plan import Plan
from attncore.jobs.preview import Outlook, Support, support_for
from attncore.report import markup, units
from attncore.report.charts.shape import lengths_figure, mask_picture
from attncore.report.charts.style import colour
from attncore.report.text.fields import CASE_KEY
from attncore.report.text.runs import left_out_sentence
from pages.run.functions import ready_to_draw
from pages.widgets import text, url
from pages.widgets.charts import chart

_MAX_CASES, _MAX_SQUARES = 1000, 120
_PICTURE_HEIGHT = 170
_KEY = f"{CASE_KEY} fwd is the forward pass, and bwd the backward one."

Supports = dict[Case, dict[str, Support]]  # by case, and then by backend


def preview(plan: Plan, machine_is_known: bool) -> None:
    tasks, on = plan.tasks[:_MAX_CASES], plan if machine_is_known else None
    supports = {t.case: {c.name: support_for(t.case, c, on) for c in t.choices} for t in tasks}
    st.html(Path(__file__).with_suffix(".css"))
    if len(plan.tasks) > _MAX_CASES:
        text.notice(f"This previews the first {_MAX_CASES:,} of {len(plan.tasks):,} cases.")
    text.notice(left_out_sentence(plan.left_out), "warn")
    _memory(supports, plan.machine.environment.get("device_memory_bytes"))
    by_id = {case.id[:12]: case for case in supports}
    names = {key: f"{n}. {describe(case)}" for n, (key, case) in enumerate(by_id.items(), 1)}
    case = by_id[url.select("Case", "case", names, help=_KEY, label_visibility="collapsed")]
    try:
        _pictures(ready_to_draw(case, plan))
    except InputError as error:
        text.notice(str(error), "bad")
    text.say("Which backend can run which case", "eyebrow")
    st.html(_backends_table(supports, case))
    if not machine_is_known:
        text.small("This assumes that each backend is installed, on a GPU that suits it.")
    with st.expander(f"List the {units.count(len(supports), 'case')}"):
        text.small(_KEY)
        rows = (
            (name, _memory_of(supports[case]), "yes" if case.id in plan.cached else "")
            for name, case in zip(names.values(), supports, strict=True)
        )
        text.table(rows, ("case", "memory", "cached"))


def _memory_of(by_backend: dict[str, Support]) -> str:
    return units.memory(max(each.needed_bytes for each in by_backend.values()) or None)


def _memory(supports: Supports, device_bytes: int | None) -> None:
    everything = [(each, name) for case in supports.values() for name, each in case.items()]
    largest, name = max(everything, key=lambda pair: pair[0].needed_bytes)
    if not largest.needed_bytes:
        text.notice("None of these backends can run any of these cases.", "bad")
        return
    needs = f"The largest case needs about {units.memory(largest.needed_bytes)}, on {name}"
    needs += f"; the device has {units.memory(device_bytes)}." if device_bytes else "."
    if too_large := sum(each.outlook == Outlook.TOO_LARGE for each, _ in everything):
        text.notice(f"{needs} {units.count(too_large, 'result')} will not fit.", "warn")
    else:
        text.finding(needs, "")


def _pictures(case: Case) -> None:
    pictures = []
    if case.ragged or case.kind.paged:
        pictures.append((lengths_figure, f"The lengths of {units.count(case.batch, 'request')}"))
    if max(case.query_lengths) > 1 or case.window or case.chunk or case.top_k or case.mask_mod:
        whose = " of the request with most queries" if case.ragged else ""
        whose += " of the first head" if len(case.masks) > 1 else ""
        shades = "blue pairs are computed"
        if case.top_k:  # its keys are scattered, so every pixel has some
            shades = f"a query lists up to {case.top_k * case.top_k_block:,} of the blue keys"
        pictures.append((mask_picture, f"The mask{whose}: {shades}"))
    if not pictures:
        return
    for place, (draw, caption) in zip(st.columns(len(pictures)), pictures, strict=True):
        with place, st.container(gap=None):
            text.small(caption)
            chart(draw(case, _PICTURE_HEIGHT), draw.__name__, clickable=False)


def _backends_table(supports: Supports, chosen: Case) -> str:
    """A line for each backend, with a square for each case."""
    names = dict.fromkeys(name for by_backend in supports.values() for name in by_backend)
    lines = []
    for name in names:
        own = {case: found[name] for case, found in supports.items() if name in found}
        squares = [_square(case, own.get(case), case == chosen) for case in supports]
        strip = "".join(squares) if len(squares) <= _MAX_SQUARES else ""
        lines.append(
            f'<tr><td class="short"><span class="swatch" style="background:{colour(name)}"></span>'
            f'{markup.explained(name)}</td><td><span class="squares">{strip}</span>'
            f'<span class="small">{escape(_summary(name, list(own.values())))}</span></td></tr>'
        )
    return f'<table class="facts outlooks">{"".join(lines)}</table>'


def _square(case: Case, found: Support | None, chosen: bool) -> str:
    look = (found.outlook.name.lower() if found else "not_asked") + (" chosen" if chosen else "")
    about = (found.reason or found.outlook) if found else "the suite does not ask for it"
    return f'<i class="{look}" title="{escape(f"{describe(case)}: {about}")}"></i>'


def _summary(name: str, found: list[Support]) -> str:
    refused = [each for each in found if each.outlook in (Outlook.CANNOT, Outlook.TOO_LARGE)]
    unknown = any(each.outlook == Outlook.UNKNOWN for each in found)
    if not refused:
        return str(Outlook.UNKNOWN) if unknown else f"{len(found):,} of {len(found):,}"
    (reason, _), *others = Counter(each.reason for each in refused).most_common()
    reason = re.sub(rf"^{re.escape(name.partition(':')[0])} ", "it ", reason)
    able = f"{'at most ' if unknown else ''}{len(found) - len(refused):,} of {len(found):,}"
    return f"{able}: {reason.replace('`', '')}{', among other reasons' if others else ''}"
