"""The steps of a grid: spread over all that a server runs, so that the rest can be estimated."""

import itertools
import math
from collections.abc import Iterator

from attncore.cases.build import make_case
from attncore.traffic.schedule import MOST_KEYS_IN_A_BATCH, SHORTEST_CHUNK, Batch, Chunk

SUITE_NAME = "grid"  # a run of a suite with this name is read as a grid
_DECODES, _CHUNKS, _SHORT_CHUNKS = 32, 20, 8
_FEWEST_KEYS, _MOST_KEYS = 2**7, 2**18
_MOST_REQUESTS, _MOST_SIGMA = 256, 1.5
_FEWEST_QUERIES = 128
_SHORT_QUERIES = (SHORTEST_CHUNK, 64)  # that follow a cached prefix
# Requests, their median length and its sigma. These reach the ends of each size's range.
_CORNERS = (
    (1, _FEWEST_KEYS, 0.0),
    (1, _MOST_KEYS, 0.0),
    (_MOST_REQUESTS, _FEWEST_KEYS, 0.0),
    (_MOST_REQUESTS, MOST_KEYS_IN_A_BATCH // _MOST_REQUESTS, 0.0),
    (MOST_KEYS_IN_A_BATCH // _MOST_KEYS, _MOST_KEYS, 0.0),
    (_MOST_REQUESTS, 2048, _MOST_SIGMA),
)


def grid_batches(chunk_tokens: int) -> tuple[Batch, ...]:
    """Decodes alone, chunks alone, each batch of decodes with a chunk, and some with short ones."""
    decodes = list(itertools.islice(_decodes(), _DECODES))
    chunks = list(itertools.islice(_chunks(_FEWEST_QUERIES, chunk_tokens), _CHUNKS))
    short_chunks = itertools.islice(_chunks(*_SHORT_QUERIES), _SHORT_CHUNKS)
    steps: list[tuple[Chunk | None, tuple[int, ...]]] = [(None, keys) for keys in decodes]
    steps += [(chunk, ()) for chunk in chunks]
    steps += zip(itertools.cycle(reversed(chunks)), decodes)
    steps += zip(short_chunks, decodes[2::4], strict=True)
    return tuple(Batch(1 / len(steps), chunk, keys) for chunk, keys in steps)


def _decodes() -> Iterator[tuple[int, ...]]:
    yield from itertools.starmap(_lengths, _CORNERS)
    for requests, median, skew in _evenly_spread():
        lengths = _lengths(
            _between(1, _MOST_REQUESTS, requests),
            _between(_FEWEST_KEYS, _MOST_KEYS, median),
            round(skew * _MOST_SIGMA, 2),
        )
        if sum(lengths) <= MOST_KEYS_IN_A_BATCH:
            yield lengths


def _chunks(fewest: int, most: int) -> Iterator[Chunk]:
    for queries in (fewest, most):
        yield from (Chunk(queries, queries), Chunk(queries, _MOST_KEYS))
    for size, length, _ in _evenly_spread():
        queries = _between(fewest, most, math.sqrt(size))  # long chunks are the usual ones
        # About a fifth of them start a prompt.
        yield Chunk(queries, max(queries, _between(queries // 3, _MOST_KEYS, length)))


def _lengths(requests: int, median: int, sigma: float) -> tuple[int, ...]:
    if not sigma:
        return (median,) * requests
    drawn = {"batch": requests, "median_len": median, "len_sigma": sigma, "kv_len": _MOST_KEYS}
    case = make_case({"workload": "decode", "heads": 1, "head_dim": 1} | drawn)
    return tuple(max(length, _FEWEST_KEYS) for length in case.key_lengths)


def _evenly_spread() -> Iterator[tuple[float, ...]]:
    """Points of the unit cube, from Roberts' sequence. Any number of its first ones fill it evenly.

    So a larger grid has all the steps of a smaller one, whose results it reuses.
    """
    root = 1.2207440846057595  # of x⁴ = x + 1
    for n in itertools.count(1):
        yield tuple((0.5 + n / root**power) % 1 for power in (1, 2, 3))


def _between(low: int, high: int, place: float) -> int:
    """On a logarithmic scale."""
    return round(low * math.pow(high / low, place))
