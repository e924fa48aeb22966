"""A server's traffic: the lengths of its requests, from a named mix or from a table."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from statistics import NormalDist

from attncore.cases.parsers import MAX_TOKENS, integer
from attncore.errors import InputError, unknown
from attncore.report import units
from attncore.tables.reading import read_tables
from attncore.tables.table import spellings
from attncore.tables.text import read_limited

_REQUESTS_IN_A_MIX = 256
_COLUMNS = spellings(
    {
        "prompt": "prompt_tokens prompt_len prompt_length input input_tokens input_len "
        "input_length context_tokens request_tokens num_prefill_tokens isl",
        "output": "output_tokens output_len output_length completion completion_tokens "
        "generated_tokens response_tokens num_decode_tokens osl",
        "count": "requests",
    }
)


@dataclass(frozen=True)
class Traffic:
    name: str
    about: str  # where its lengths come from, as a sentence
    # The prompt's tokens, the output's tokens, and how many requests have those lengths.
    requests: tuple[tuple[int, int, int], ...] = field(repr=False)
    batches: tuple[int, ...] = ()  # requests that decode at once; empty: derived from the lengths
    queries: int = 1  # of each decoding request in a step; more than one is speculation
    tokens_per_step: int = 1  # that each request gains by it


@dataclass(frozen=True)
class _LogNormal:
    median: int
    sigma: float
    most: int

    def lengths(self) -> list[int]:
        """Evenly spaced quantiles, so that the same mix always gives the same cases."""
        spread, count = NormalDist(0, self.sigma), _REQUESTS_IN_A_MIX
        exact = (self.median * math.exp(spread.inv_cdf((n + 0.5) / count)) for n in range(count))
        return [min(round(length), self.most) for length in exact]

    def __str__(self) -> str:
        return f"a median of {self.median:,} tokens and up to {self.most:,}"


def _mix(
    name: str,
    prompt: _LogNormal,
    output: _LogNormal,
    batches: tuple[int, ...],
    queries: int = 1,
    tokens_per_step: int = 1,
) -> Traffic:
    outputs = output.lengths()
    # An odd stride visits every output once, in an order unrelated to the prompts'.
    requests = tuple(
        (tokens, outputs[n * 101 % len(outputs)], 1) for n, tokens in enumerate(prompt.lengths())
    )
    about = f"Lengths are assumed to be lognormal: prompts have {prompt}, and outputs {output}."
    return Traffic(name, about, requests, batches, queries, tokens_per_step)


_CHAT = _LogNormal(1000, 1.0, 6144), _LogNormal(250, 0.8, 2048)
_LONG = _LogNormal(16_000, 0.6, 31_744), _LogNormal(500, 0.6, 1024)
MIXES = {
    mix.name: mix
    for mix in (
        _mix("chat", *_CHAT, batches=(16, 128)),
        _mix("long-context", *_LONG, batches=(4, 32)),
        _mix("speculative", *_CHAT, batches=(4, 32), queries=4, tokens_per_step=3),
    )
}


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
    about = (
        f"Lengths are those of the {units.count(total, 'request')} in {filename}: prompts have a "
        f"mean of {prompt_mean:,.0f} tokens, and outputs {output_mean:,.0f}."
    )
    return Traffic(filename, about, tuple(requests))


def of_prompts(lengths: tuple[int, ...]) -> Traffic:
    """Traffic for a server, where all that is known is some contexts."""
    output = _CHAT[1].median
    listed = " or ".join(f"{length:,}" for length in lengths)
    about = f"Prompts have {listed} tokens, and outputs are assumed to have {output}."
    return Traffic("given contexts", about, tuple((length, output, 1) for length in lengths))
