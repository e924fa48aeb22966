"""The cells of a CSV, TSV or Markdown table."""

import csv
import itertools
import re
from collections.abc import Iterator
from contextlib import suppress

from attncore.errors import InputError
from attncore.tables.headers import find_header
from attncore.tables.limits import Limits, TooLarge
from attncore.tables.table import HEADER_SEARCH_ROWS, Grid, Recogniser

_SEPARATORS = ",;\t|"
_MAX_LINE = 2**25  # characters; an export's row can list a million lengths


def delimited_grid(text: str, filename: str, recognise: Recogniser, limits: Limits) -> Grid:
    """The separator is the one that splits some line into the most known headings."""
    if "```" in text:  # pasted from a Markdown page
        text = re.sub(r"(?m)^```\w*$", "", text)
    separators = [separator for separator in _SEPARATORS if separator in text]
    if not separators:
        cause = "it has no commas, semicolons or tabs" if text.strip() else "it is empty"
        raise InputError(f"{filename} is not a table: {cause}")

    def reader(separator: str, strict: bool = False) -> Iterator[list[str]]:
        lines = _lines(text, filename)
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
        return limits.enforced(rows, filename)

    def all_rows(separator: str, strict: bool) -> list[list[str]]:
        rows: list[list[str]] = []
        try:
            rows += reader(separator, strict)
        except csv.Error as error:
            problem = f"a quote is opened and not closed ({error})" if '"' in text else str(error)
            raise InputError(f"{filename}, row {len(rows) + 1}: {problem}") from None
        return rows

    def merit(separator: str) -> tuple[int, int]:
        start: list[list[str]] = []
        with suppress(csv.Error, TooLarge):
            start += itertools.islice(reader(separator), HEADER_SEARCH_ROWS)
        known, index = find_header(start, recognise)
        return known, -index

    separator = max(separators, key=merit)
    grid = all_rows(separator, strict=False)
    # A stray quote does no harm, unless it runs on over the next rows.
    if any("\n" in cell.strip() for row in grid for cell in row):
        grid = all_rows(separator, strict=True)
    return _without_markdown(grid) if separator == "|" else grid


def _lines(text: str, filename: str) -> Iterator[str]:
    """One at a time: `io.StringIO` would copy all of the text, at four bytes a character."""
    for line in re.finditer(r".+\n?|\n", text):
        if line.end() - line.start() > _MAX_LINE:
            raise TooLarge(filename, _MAX_LINE, "characters in a line")
        yield line[0]


def _without_markdown(grid: list[list[str]]) -> Grid:
    """Drops emphasis, and empties the rules and the prose, but for the title above them all."""

    def is_rule(row: list[str]) -> bool:
        return bool(re.fullmatch(r"[\s:+]*-[-\s:+]*", "".join(row)))

    if not any(is_rule(row) for row in grid if len(row) > 1):
        return grid
    title = list(itertools.takewhile(lambda row: len(row) < 2, grid))
    return title + [
        [] if len(row) < 2 or is_rule(row) else [cell.strip(" *`") for cell in row]
        for row in grid[len(title) :]
    ]
