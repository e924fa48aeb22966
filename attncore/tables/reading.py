"""The tables in a file of rows and columns, however it was saved."""

from collections.abc import Callable, Mapping

from attncore.errors import InputError
from attncore.tables.delimited import delimited_grid
from attncore.tables.headers import find_header, refuse_other_tables
from attncore.tables.limits import Limits
from attncore.tables.table import Grid, Recogniser, Table, below_header, plain, some_of
from attncore.tables.text import check_size, decode_text
from attncore.tables.workbook import Uncomputed, is_workbook, workbook_grids

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".md", ".xlsx")
_USUAL_LIMITS = Limits()


def read_tables(
    content: bytes,
    filename: str,
    names: Mapping[str, str],
    limits: Limits = _USUAL_LIMITS,
    key: Callable[[str], str] = plain,
) -> list[Table]:
    """`names` maps the `key` of each heading that may occur to our name for that column."""

    def recognise(heading: str) -> int:
        return key(heading) in names

    usual = ", ".join(list(filter(recognise, dict.fromkeys(names.values())))[:8])
    grids = read_grids(content, filename, recognise, limits)
    tables = tables_in(grids, filename, recognise, usual, may_repeat=True)
    for table in tables:
        table.refuse_summaries()
    return tables


def read_grids(
    content: bytes, filename: str, recognise: Recogniser, limits: Limits
) -> dict[str, Grid]:
    """The cells of each sheet, by what a message calls it."""
    check_size(len(content), limits.file_bytes, filename)
    if not is_workbook(content):
        return {filename: delimited_grid(decode_text(content), filename, recognise, limits)}
    sheets = workbook_grids(content, filename, limits)
    return {
        f"{filename}, sheet {name!r}" if len(sheets) > 1 else filename: grid
        for name, grid in sheets.items()
    }


def tables_in(
    grids: Mapping[str, Grid],
    filename: str,
    recognise: Recogniser,
    usual: str,
    may_repeat: bool = False,
) -> list[Table]:
    """One for each grid that has a header. `usual` lists some headings, for the message, and
    `may_repeat` is as for `refuse_other_tables`."""
    tables = []
    for source, grid in grids.items():
        known, header = find_header(grid, recognise)
        if known >= 2:
            _refuse_uncomputed(grid[header:], source)
            refuse_other_tables(grid, header, source, recognise, may_repeat)
            tables.append(below_header(grid, header, source, recognise))
    if not tables:
        raise InputError(f"{filename}: found no header row with columns such as {usual}")
    if not any(table.rows for table in tables):
        raise InputError(f"{filename}: there are no rows below the header")
    return [table for table in tables if table.rows]


def _refuse_uncomputed(grid: Grid, source: str) -> None:
    if cells := [cell for row in grid for cell in row if isinstance(cell, Uncomputed)]:
        raise InputError(
            f"{source}: the formulas in {some_of(cells)} have no saved value; "
            "open the file in a spreadsheet and save it again"
        )
