"""Text on a page. Streamlit reads Markdown in most of its own elements, so anything that comes
from a results file, an upload or an error goes through here, where it stays text."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import Literal

import streamlit as st

from attncore.report.figures.style import colour

Tone = Literal["info", "good", "warn", "bad"]


def say(text: str, look: str = "") -> None:
    """`look` names classes of style.css."""
    st.html(f'<p class="said {look}">{escape(text)}</p>')


def title(text: str, about: str = "") -> None:
    st.html(f'<p class="said title">{escape(text)}</p><p class="said small">{escape(about)}</p>')


def small(*lines: str) -> None:
    if any(lines):
        say("\n".join(filter(None, lines)), "small")


def notice(text: str, tone: Tone = "info") -> None:
    if text:
        say(text, f"notice {tone}")


def empty(text: str) -> None:
    say(text, "empty")


def table(rows: Iterable[Sequence[object]], head: Sequence[str] = (), swatch: bool = False) -> None:
    """With `swatch`, the first column names backends and shows their colours."""

    def cell(value: object, first: bool) -> str:
        mark = f'<span class="swatch" style="background:{colour(str(value))}"></span>'
        short = ' class="short"' * (len(str(value)) < 24)
        return f"<td{short}>{mark * (swatch and first)}{escape(str(value))}</td>"

    lines = ["".join(f"<th>{escape(name)}</th>" for name in head)] if head else []
    lines += ["".join(cell(value, not n) for n, value in enumerate(row)) for row in rows]
    st.html(f'<table class="facts">{"".join(f"<tr>{line}</tr>" for line in lines)}</table>')
