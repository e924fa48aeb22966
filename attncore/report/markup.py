"""Text as HTML in which it stays text. markup.css has the classes."""

from collections.abc import Iterable, Sequence
from html import escape

from attncore.report.figures.style import colour


def paragraph(text: str, look: str = "") -> str:
    return f'<p class="said {look}">{escape(text)}</p>'


def table(rows: Iterable[Sequence[object]], head: Sequence[str] = (), swatch: bool = False) -> str:
    """With `swatch`, the first column names backends and shows their colours."""

    def cell(value: object, first: bool) -> str:
        short = ' class="short"' if len(str(value)) < 28 else ""
        mark = ""
        if swatch and first:
            mark = f'<span class="swatch" style="background:{colour(str(value))}"></span>'
        return f"<td{short}>{mark}{escape(str(value))}</td>"

    lines = ["".join(f"<th>{escape(name)}</th>" for name in head)] if head else []
    lines += ["".join(cell(value, not n) for n, value in enumerate(row)) for row in rows]
    return f'<table class="facts">{"".join(f"<tr>{line}</tr>" for line in lines)}</table>'
