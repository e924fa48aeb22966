"""Reading a server's traffic from a log of its requests."""

import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from attncore.cases.parsers import MAX_TOKENS, integer
from attncore.caveat import Caveat, detail
from attncore.collector import collector_paused
from attncore.errors import InputError, located, unknown
from attncore.tables.table import Table, plain
from attncore.tables.text import read_limited
from attncore.traffic import prefixes
from attncore.traffic.log_columns import counts_the_cache_apart, log_columns
from attncore.traffic.log_files import log_table
from attncore.traffic.mixes import MIXES, Traffic

_NO_ERROR = ("", "0", "00", "false", "no", "none", "null", "nan", "na", "ok")  # as `plain` has them
_EMPTY = -1

Ints = NDArray[np.int64]


def load_traffic(source: str) -> Traffic:
    """A mix by name, or a log."""
    path, name = Path(source).expanduser(), re.sub(r"[\s_]+", "-", source.strip().lower())
    if name in MIXES and not path.is_file():
        return MIXES[name]
    if not path.suffix and not path.is_file():
        raise unknown("traffic", source, MIXES)
    return parse_traffic(read_limited(path), path.name)


@collector_paused()  # or it would walk a million rows many times while they are read
def parse_traffic(content: bytes, filename: str) -> Traffic:
    log = log_table(content, filename)
    columns = log_columns(log)
    prompts, outputs, counts, cached, written = (
        _numbers(log, columns.get(name))
        for name in ("prompt", "output", "count", "cached", "written")
    )
    cached = cached.clip(0)
    if "count" not in columns:
        counts = np.ones_like(prompts)
    if counts_the_cache_apart(columns):
        prompts = np.where(prompts == _EMPTY, _EMPTY, prompts + cached + written.clip(0))
    lacks_length = (prompts == _EMPTY) | (outputs == _EMPTY)
    failed = lacks_length | (prompts == 0) | _has_error(log, columns.get("error"))
    if "count" in columns:  # in a histogram, an empty cell is a slip and not a failed request
        _refuse(log, lacks_length | (counts == _EMPTY), "it lacks a length or its count")
    _refuse(log, prompts + outputs > MAX_TOKENS, f"a request has at most {MAX_TOKENS:,} tokens")
    _refuse(log, ~failed & (cached > prompts), "more tokens are cached than its prompt has")
    if cached.max() == 1:
        raise InputError(f"{filename}: {columns['cached']} must count tokens, but is only 0 or 1")
    served = np.flatnonzero(~failed & (counts > 0))
    if not len(served):
        raise InputError(f"{filename}: no request has a prompt, an output and no error")

    caveats: list[Caveat] = []
    if (skipped := counts * failed).any():
        first = log.rows[skipped.nonzero()[0][0]][0]
        caveats.append(detail("failed_requests", requests=int(skipped.sum()), row=first))
    if counts_the_cache_apart(columns):
        caveats.append(detail("cache_counted_apart", column=columns["prompt"]))
    if "hashes" in columns:
        _refuse(log, counts > 1, "a row with hashes must be one request, and its count is more")
        hashes = [prefixes.hashes_in(log.rows[at][1].get(columns["hashes"])) for at in served]
        with located(f"{filename}, {columns['hashes']}"):
            size = prefixes.block_size(prompts[served].tolist(), hashes)
        cached[served] = size * np.array(prefixes.cached_blocks(hashes))
        caveats.append(detail("hashed_prefixes", tokens=size))
    if unread := [heading for heading in log.headings if heading not in columns.values()]:
        caveats.append(detail("unread_log_columns", columns=unread))

    # An engine computes the last token of a prompt again, since that gives the first output.
    cached = np.minimum(cached, prompts - 1)[served]
    requests = zip(*(each[served].tolist() for each in (prompts, outputs, counts)), strict=True)
    prompt, output = (np.average(x[served], weights=counts[served]) for x in (prompts, outputs))
    total = int(counts[served].sum())
    source = detail("logged_lengths", file=filename, requests=total, prompt=prompt, output=output)
    return Traffic(
        filename,
        source,
        tuple(requests),
        cached=tuple(cached.tolist()) if cached.any() else (),
        caveats=tuple(caveats),
    )


def _numbers(log: Table, heading: str | None) -> Ints:
    numbers = np.full(len(log.rows), _EMPTY)
    for at, (row, cells) in enumerate(log.rows if heading else ()):
        if (cell := cells.get(heading or "")) is not None:
            try:
                numbers[at] = integer(cell, low=0)
            except InputError as error:
                raise InputError(f"{log.source}, row {row}, {heading}: {error}") from None
    return numbers


def _has_error(log: Table, heading: str | None) -> NDArray[np.bool_]:
    cells = (cells.get(heading or "") for _, cells in log.rows)
    return np.array([bool(cell) and plain(cell) not in _NO_ERROR for cell in cells])


def _refuse(log: Table, rows: NDArray[np.bool_], problem: str) -> None:
    if rows.any():
        raise InputError(f"{log.source}, row {log.rows[rows.argmax()][0]}: {problem}")
