"""Text on a page. Streamlit reads Markdown in most of its own elements, so anything that comes
from a results file, an upload or an error goes through here, where it stays text."""

from collections.abc import Iterable, Sequence
from typing import Literal

import pandas as pd
import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from attncore.report import markup

Tone = Literal["info", "good", "warn", "bad"]


def say(text: str, look: str = "") -> None:
    """`look` names classes of markup.css."""
    if text:
        st.html(markup.paragraph(text, look))


def page_title(title: str, answers: str) -> DeltaGenerator:
    """A page's title and one plain line on what it answers, in a row with room for controls."""
    row = st.container(horizontal=True, vertical_alignment="center", gap="xsmall")
    row.html(markup.heading(title, answers))
    return row


def finding(text: str, look: str = "finding") -> None:
    """A sentence in which each backend's name explains itself on hover."""
    st.html(markup.finding(text, look))


def conclusion(sentence: str, details: str = "") -> None:
    """A finding, and under it whatever could change it."""
    st.html(markup.finding(sentence) + (markup.finding(details, "details") if details else ""))


def folded(summary: str, *lines: str) -> None:
    """Method and exclusions, a click away. What changes the conclusion does not belong here."""
    if any(lines):
        st.html(markup.folded(summary, lines))


def small(*lines: str) -> None:
    say("\n".join(filter(None, lines)), "small")


def cut_list(rows: pd.DataFrame, most: int, plural: str) -> pd.DataFrame:
    """The first rows; the page says so when there are more."""
    if len(rows) > most:
        small(f"The first {most:,} of {len(rows):,} {plural} are listed.")
    return rows.head(most)


def notice(text: str, tone: Tone = "info") -> None:
    if text:
        finding(text, f"notice {tone}")


def empty(text: str) -> None:
    say(text, "empty")


def table(
    rows: Iterable[Sequence[object]],
    head: Sequence[str] = (),
    swatch: bool = False,
    wide: bool = False,
) -> None:
    st.html(markup.table(rows, head, swatch, wide))
