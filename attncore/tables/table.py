"""A table under its own headings, wherever its header is among the cells of a file."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from attncore.errors import InputError

HEADER_SEARCH_ROWS = 30
_PUNCTUATION = re.compile(r"[\W_]")
_SUMMARIES = ("total", "totals", "grandtotal", "subtotal", "sum", "summe", "average", "mean")

Cells = dict[str, object]  # those of one row that are not empty, by their headings
Grid = Sequence[Sequence[object]]
# How many of the columns that a reader knows a heading names; for most headings, 0 or 1.
Recogniser = Callable[[str], int]


@dataclass(frozen=True)
class Table:
    source: str  # the file, and the sheet if it has several
    headings: list[str]
    rows: list[tuple[int, Cells]]  # with their numbers in the file
    context: Cells = field(default_factory=dict)  # what a JSON file says beside its rows
    title: str = ""  # the text above its header, or the key of its list
    other_lists: Sequence[str] = ()  # the keys of a JSON file's lists that were not read

    def values(self, heading: str) -> list[object]:
        return [cells[heading] for _, cells in self.rows if heading in cells]

    def columns(self, names: Mapping[str, str]) -> dict[str, str]:
        """The heading of each column that `names` knows, by our name for it."""
        columns: dict[str, str] = {}
        for heading in self.headings:
            if name := names.get(plain(heading)):
                if name in columns:
                    both = f"{columns[name]!r} and {heading!r}"
                    raise InputError(f"{self.source}: columns {both} both mean {name}; keep one")
                columns[name] = heading
        return columns

    def refuse_summaries(self) -> None:
        for number, cells in self.rows:
            if word := summary_word(cells):
                problem = f"{word!r} sums up other rows; remove it"
                raise InputError(f"{self.source}, row {number}: {problem}")


def plain(heading: object) -> str:
    """A heading without case, spaces or punctuation: `Head Dim` and `head_dim` are the same."""
    return _PUNCTUATION.sub("", str(heading).lower())


def spellings(aliases: Mapping[str, str]) -> dict[str, str]:
    """Our name for each `plain` spelling, from our names and their space-separated others."""
    return {plain(one): name for name, others in aliases.items() for one in (name, *others.split())}


def summary_word(cells: Cells) -> object:
    """The first cell, if it is a word such as `Total`."""
    first = next(iter(cells.values()), None)
    return first if plain(first) in _SUMMARIES else None


def clean(cell: object) -> object:
    """None for an empty cell."""
    return (cell.strip(" \t\n\u00a0\u200b\ufeff\x1a") or None) if isinstance(cell, str) else cell


def below_header(grid: Grid, header: int, source: str, recognise: Recogniser) -> Table:
    top = [clean(cell) for cell in grid[header]]
    headings = {place: str(cell) for place, cell in enumerate(top) if cell is not None}
    for heading in headings.values():
        if recognise(heading) and top.count(heading) > 1:
            raise InputError(f"{source}, row {header + 1}: two columns are headed {heading!r}")
    rows, headless = [], []
    for number, row in enumerate(grid[header + 1 :], header + 2):
        filled = {place: cell for place, cell in enumerate(map(clean, row)) if cell is not None}
        if not filled or filled == headings:
            continue
        if max(filled) >= len(top) or len(row) <= max(headings):
            found = "1 cell" if len(row) == 1 else f"{len(row)} cells"
            raise InputError(
                f"{source}, row {number}: {found} under {len(top)} headings; "
                "a value that holds the separator needs quotes"
            )
        headless += [
            f"{_cell_name(number, place)} ({cell!r:.40})"
            for place, cell in filled.items()
            if place not in headings and not (place < min(headings) and _is_row_number(cell))
        ]
        rows.append((number, {headings[at]: cell for at, cell in filled.items() if at in headings}))
    if headless:
        problem = f"these cells are under no heading: {some_of(headless)}"
        raise InputError(f"{source}: {problem}. Give their columns headings, or remove them")
    title = " ".join(str(cell) for row in grid[:header] for cell in row if clean(cell))
    return Table(source, list(dict.fromkeys(headings.values())), rows, title=title)


def _cell_name(row_number: int, place: int) -> str:
    """As a spreadsheet names it: the third cell of row 2 is C2."""
    from openpyxl.utils import get_column_letter

    return f"{get_column_letter(place + 1)}{row_number}"


def some_of(items: Sequence[str]) -> str:
    shown, rest = ", ".join(items[:6]), items[6:]
    return f"{shown} and {len(rest):,} more" if rest else shown


def _is_row_number(cell: object) -> bool:
    """pandas writes its index first, under no heading."""
    return bool(re.fullmatch(r"\d+(\.0)?", str(cell)))
