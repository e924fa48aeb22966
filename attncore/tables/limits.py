"""How large a table may be. One that is larger is refused before it fills the memory."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from attncore.errors import InputError
from attncore.tables.table import HEADER_SEARCH_ROWS
from attncore.tables.text import MAX_FILE_BYTES

_MAX_COLUMNS = 16_384  # as in a spreadsheet
_LEAST_CELLS_IN_A_ROW = 8  # even an empty row takes the memory of about so many

Row = TypeVar("Row", bound=Sequence[Any])


class TooLarge(InputError):
    def __init__(self, filename: str, limit: int, things: str) -> None:
        super().__init__(f"{filename} has more than the limit of {limit:,} {things}")


@dataclass(frozen=True)
class Limits:
    """The defaults suit a log with a few columns."""

    file_bytes: int = MAX_FILE_BYTES  # of a workbook, once it is unpacked
    rows: int = 2**20  # that are not empty, below the header
    cells: int = 10_000_000

    def check_rows(self, count: int, filename: str) -> None:
        """`count` may include the header, and the title rows above it."""
        if count > self.rows + HEADER_SEARCH_ROWS:
            raise TooLarge(filename, self.rows, "rows")

    def enforced(self, rows: Iterable[Row], filename: str) -> Iterator[Row]:
        """The same rows, until one of them passes a limit."""
        filled, width = 0, _LEAST_CELLS_IN_A_ROW
        for number, row in enumerate(rows, 1):
            filled, width = filled + any(row), max(width, len(row))
            self.check_rows(filled, filename)
            if width > _MAX_COLUMNS:
                raise TooLarge(filename, _MAX_COLUMNS, "columns")
            if number * width > self.cells:
                raise TooLarge(filename, self.cells, "cells, empty ones included")
            yield row
