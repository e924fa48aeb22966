"""The sentences and tables that the terminal, the pages and the HTML report share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple


class Line(NamedTuple):
    """A line for a terminal. Its tone is `title`, `small`, `good`, `warn` or `bad`."""

    text: str
    tone: str = ""


@dataclass(frozen=True)
class Finding:
    sentence: str
    details: str = ""  # they can change the conclusion, so they are never folded away

    def with_details(self, *more: str) -> "Finding":
        return replace(self, details=" ".join(filter(None, (self.details, *more))))


class Table(NamedTuple):
    lines: Sequence[Sequence[str]]
    headings: Sequence[str]
    names_backends: bool = False  # its first column does, which then shows their colours
