"""Reading a server's traffic from a table of its requests."""

import re
from pathlib import Path

from attncore.cases.parsers import MAX_TOKENS, integer
from attncore.caveat import detail
from attncore.errors import InputError, unknown
from attncore.tables.reading import read_tables
from attncore.tables.table import spellings
from attncore.tables.text import read_limited
from attncore.traffic.mixes import MIXES, Traffic

_COLUMNS = spellings(
    {
        "prompt": "prompt_tokens prompt_len prompt_length input input_tokens input_len "
        "input_length context_tokens request_tokens num_prefill_tokens isl",
        "output": "output_tokens output_len output_length completion completion_tokens "
        "generated_tokens response_tokens num_decode_tokens osl",
        "count": "requests",
    }
)


def load_traffic(source: str) -> Traffic:
    """A mix by name, or a table of prompt and output lengths."""
    path, name = Path(source).expanduser(), re.sub(r"[\s_]+", "-", source.strip().lower())
    if name in MIXES and not path.is_file():
        return MIXES[name]
    if not path.suffix and not path.is_file():
        raise unknown("traffic", source, MIXES)
    return parse_traffic(read_limited(path), path.name)


def parse_traffic(content: bytes, filename: str) -> Traffic:
    table, *others = read_tables(content, filename, _COLUMNS)
    if others:
        also = others[0].source.removeprefix(f"{filename}, ")
        raise InputError(f"{table.source} holds lengths, and so does {also}; keep one of them")
    columns = table.columns(_COLUMNS)
    for column in ("prompt", "output"):
        if column not in columns:
            raise InputError(
                f"{filename}: there is no column of {column} lengths; name one {column}"
            )

    def number(row: int, cells: dict[str, object], column: str, low: int) -> int:
        try:
            if columns[column] not in cells:
                raise InputError("the cell is empty")
            return integer(cells[columns[column]], low=low)
        except InputError as error:
            raise InputError(f"{filename}, row {row}, {columns[column]}: {error}") from None

    requests = []
    for row, cells in table.rows:
        prompt, output = number(row, cells, "prompt", 1), number(row, cells, "output", 0)
        if prompt + output > MAX_TOKENS:
            raise InputError(f"{filename}, row {row}: a request has at most {MAX_TOKENS:,} tokens")
        count = number(row, cells, "count", 1) if "count" in columns else 1
        requests.append((prompt, output, count))
    total = sum(count for _, _, count in requests)
    prompt_mean, output_mean = (sum(r[at] * r[2] for r in requests) / total for at in (0, 1))
    source = detail(
        "logged_lengths", file=filename, requests=total, prompt=prompt_mean, output=output_mean
    )
    return Traffic(filename, source, tuple(requests))
