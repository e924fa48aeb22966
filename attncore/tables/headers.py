"""Where the header is among the cells of a file, and whether it is the only one."""

import re
from collections.abc import Sequence

from attncore.errors import InputError
from attncore.tables.table import HEADER_SEARCH_ROWS, Grid, Recogniser, clean, some_of

_STARTS_WITH_A_NUMBER = re.compile(r"\W*\d")


def find_header(grid: Grid, recognise: Recogniser) -> tuple[int, int]:
    """The most known headings that any row has, and the index of the first row with as many."""
    scores = [_known(row, recognise) for row in grid[:HEADER_SEARCH_ROWS]]
    best = max(scores, default=0)
    return best, scores.index(best) if scores else 0


def refuse_other_tables(
    grid: Grid, header: int, source: str, recognise: Recogniser, may_repeat: bool
) -> None:
    """With `may_repeat`, tables under the very same header count as one. Without it they do so
    only if nothing stands between them, as when a script has appended to its file."""
    headers, headings = [], _filled(grid[header])
    for index, row in enumerate(grid):
        if index == header:
            headers.append(index)
        elif _is_only_words(row) and _has_rows_below(grid, index):
            follows_a_row = index > 0 and len(_filled(grid[index - 1])) > 1
            if _filled(row) == headings:
                is_another = not (may_repeat or follows_a_row)
            else:
                # Markdown has a gap above each header, and below it a rule, which was emptied.
                stands_alone = not (follows_a_row or _filled(grid[index + 1]))
                is_another = _known(row, recognise) >= 2 or (index > header and stands_alone)
            if is_another:
                headers.append(index)
    if len(headers) > 1:
        rows = some_of([str(index + 1) for index in headers])
        raise InputError(
            f"{source} holds {len(headers):,} tables, with headers in rows {rows}. Save each as "
            "a file of its own, or make them one, with a column for what tells them apart"
        )


def _known(row: Sequence[object], recognise: Recogniser) -> int:
    return sum(recognise(heading) for heading in {str(cell) for cell in row if clean(cell)})


def _filled(row: Sequence[object]) -> list[object]:
    return [cell for cell in map(clean, row) if cell is not None]


def _is_only_words(row: Sequence[object]) -> bool:
    """Every row of lengths or of times has a number, and a title has a single cell."""
    if any(_STARTS_WITH_A_NUMBER.match(str(cell)) for cell in row):
        return False
    return len(_filled(row)) > 1


def _has_rows_below(grid: Grid, index: int) -> bool:
    """The upper line of a header on two lines has none."""
    below = next(filter(_filled, grid[index + 1 : index + HEADER_SEARCH_ROWS]), ())
    return len(_filled(below)) > 1 and not _is_only_words(below)
