"""Text as HTML in which it stays text. markup.css has the classes."""

import re
from collections.abc import Iterable, Sequence
from html import escape

from attncore.backends.series import Series
from attncore.backends.table import BACKENDS
from attncore.report.charts.style import colour

# A whole name with its options, and not a part of a file's name or of a longer word.
_BACKEND_NAME = re.compile(
    rf"(?<![\w./-])((?:{'|'.join(map(re.escape, BACKENDS))})(?::\w+=\w+(?:,\w+=\w+)*)?)"
    r"(?![\w/-]|\.\w)"
)


def about_backend(name: str) -> str:
    """What a backend is, in a few words. Empty for a user's kernel."""
    series = Series.parse(name.partition(" · ")[0])
    if not series.backend:
        return ""
    return series.backend.about + (f", with {series.options}" if series.options else "")


def explained(text: str) -> str:
    """The text as HTML, in which each backend's name explains itself on hover."""
    pieces = _BACKEND_NAME.split(text)  # names are at the odd places
    return "".join(
        f'<abbr title="{escape(about_backend(piece))}">{piece}</abbr>' if n % 2 else escape(piece)
        for n, piece in enumerate(pieces)
    )


def heading(title: str, answers: str) -> str:
    return f'<h1 class="prose title">{escape(title)}</h1>{paragraph(answers, "answers")}'


def finding(text: str, look: str = "finding") -> str:
    return f'<p class="prose {look}">{explained(text)}</p>'


def folded(summary: str, lines: Iterable[str]) -> str:
    body = "".join(finding(line, "small") for line in lines if line)
    return f'<details class="folded"><summary>{escape(summary)}</summary>{body}</details>'


def paragraph(text: str, look: str = "") -> str:
    return f'<p class="prose {look}">{escape(text)}</p>' if text else ""


def table(
    rows: Iterable[Sequence[object]],
    head: Sequence[str] = (),
    swatch: bool = False,
    wide: bool = False,
) -> str:
    """With `swatch`, the first column names backends and shows their colours.

    On a phone, each row of a `wide` table is a block, in which each cell follows its heading.
    """

    def cell(value: object, column: int) -> str:
        attributes = ' class="short"' if len(str(value)) < 28 else ""
        if wide and column and value != "":
            attributes += f' data-heading="{escape(head[column])}"'
        if swatch and not column:
            mark = f'<span class="swatch" style="background:{colour(str(value))}"></span>'
            return f"<td{attributes}>{mark}{explained(str(value))}</td>"
        return f"<td{attributes}>{escape(str(value))}</td>"

    lines = ["".join(f"<th>{escape(name)}</th>" for name in head)] if head else []
    lines += ["".join(cell(value, n) for n, value in enumerate(row)) for row in rows]
    look = "facts stacked wide" if wide else "facts"
    return f'<table class="{look}">{"".join(f"<tr>{line}</tr>" for line in lines)}</table>'
