"""Reading a table as people save it: any common encoding and separator, or xlsx."""

import codecs
import csv
import io
import re
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from attncore.errors import InputError

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
MAX_FILE_BYTES = 200 * 2**20
_HEADER_SEARCH_ROWS = 30
_SUMMARIES = ("total", "totals", "grandtotal", "subtotal", "sum", "summe", "average", "mean")

Grid = list[list[object]]


@dataclass(frozen=True)
class Table:
    columns: dict[str, str]  # our name -> the heading in the file
    unknown: list[str]  # headings that we do not know
    rows: list[tuple[int, dict[str, object]]]  # row number in the file, and its non-empty cells


def read_limited(path: Path, limit_bytes: int = MAX_FILE_BYTES) -> bytes:
    try:
        if path.stat().st_size > limit_bytes:
            raise InputError(f"{path.name} is larger than the limit of {limit_bytes >> 20} MB")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def decode_text(content: bytes) -> str:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif b"\0" in content[:2]:
        encoding = "utf-16-be" if content[0] == 0 else "utf-16-le"
    else:
        encoding = "utf-8-sig"
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError:
        text = content.decode("cp1252", errors="replace")  # what Excel writes in the West
    return re.sub(r"\r\n?", "\n", text)


def plain(heading: object) -> str:
    """A heading without case, spaces or punctuation: `Head Dim` and `head_dim` are the same."""
    return re.sub(r"[\W_]", "", str(heading).lower())


def spellings(aliases: Mapping[str, str]) -> dict[str, str]:
    """Our name for each `plain` spelling, from our names and their space-separated others."""
    return {plain(one): name for name, others in aliases.items() for one in (name, *others.split())}


def read_table(content: bytes, filename: str, names: Mapping[str, str]) -> Table:
    """`names` maps each `plain` heading that may occur to our name for that column."""
    grids = _sheets(content, filename) if content[:2] == b"PK" else _splits(content, filename)
    # The header is the row with the most known headings, in whichever sheet or separator has it.
    candidates = [
        (sum(plain(cell) in names for cell in row), -index, -position)
        for position, grid in enumerate(grids)
        for index, row in enumerate(grid[:_HEADER_SEARCH_ROWS])
    ]
    score, index, position = max(candidates, default=(0, 0, 0))
    if score < 2:
        examples = ", ".join(list(dict.fromkeys(names.values()))[:8])
        raise InputError(f"{filename}: found no header row with columns such as {examples}")
    return _below_header(grids[-position], -index, filename, names)


def _below_header(grid: Grid, header: int, filename: str, names: Mapping[str, str]) -> Table:
    headings = [_clean(cell) for cell in grid[header]]
    ours = [names.get(plain(heading)) if heading is not None else None for heading in headings]
    table = Table({}, [], [])
    for heading, name in zip(headings, ours, strict=True):
        if name in table.columns:
            both = f"{table.columns[name]!r} and {heading!r}"
            raise InputError(f"{filename}, row {header + 1}: columns {both} both mean {name}")
        if name:
            table.columns[name] = str(heading)
        elif heading is not None:
            table.unknown.append(str(heading))
    for number, row in enumerate(grid[header + 1 :], header + 2):
        cells = [_clean(cell) for cell in row]
        if all(cell is None for cell in cells) or cells == headings:
            continue
        if any(cell is not None for cell in cells[len(headings) :]) or len(cells) < len(
            _without_empty_tail(headings)
        ):
            found = "1 cell" if len(cells) == 1 else f"{len(cells)} cells"
            raise InputError(
                f"{filename}, row {number}: {found} under {len(headings)} headings; "
                "a value that holds the separator needs quotes"
            )
        first = next(cell for cell in cells if cell is not None)
        if plain(first) in _SUMMARIES:
            raise InputError(f"{filename}, row {number}: {first!r} sums up other rows; remove it")
        known = {n: cell for n, cell in zip(ours, cells, strict=False) if n and cell is not None}
        table.rows.append((number, known))
    if not table.rows:
        raise InputError(f"{filename}: there are no rows below the header")
    return table


def _without_empty_tail(cells: list[object]) -> list[object]:
    return cells[: max(i for i, cell in enumerate(cells) if cell is not None) + 1]


def _clean(cell: object) -> object:
    return (cell.strip(" \t\n\u00a0\u200b\ufeff\x1a") or None) if isinstance(cell, str) else cell


def _splits(content: bytes, filename: str) -> list[Grid]:
    text = decode_text(content)
    grids: list[Grid] = []
    problem = "it is empty"
    for separator in ",;\t|":
        if separator in text:
            try:
                reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
                grids.append([list(row) for row in reader])
            except csv.Error as error:
                problem = str(error)
    if not grids:
        cause = "it has no commas, semicolons or tabs" if text.strip() else problem
        raise InputError(f"{filename} is not a table: {cause}")
    return grids


def _sheets(content: bytes, filename: str) -> list[Grid]:
    try:
        import openpyxl
    except ImportError:
        raise InputError(f"reading {filename} needs openpyxl: pip install openpyxl") from None
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_FILE_BYTES:
                raise ValueError(f"it unpacks to more than {MAX_FILE_BYTES >> 20} MB")
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        grids = []
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # some programs record the wrong size
            rows = [list(row) for row in sheet.iter_rows(values_only=True)]
            width = max(map(len, rows), default=0)
            grids.append([row + [None] * (width - len(row)) for row in rows])
    except Exception as error:  # openpyxl raises many kinds for a damaged file
        raise InputError(f"{filename} is not a readable xlsx file: {error}") from None
    return grids
