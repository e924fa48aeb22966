"""Naming some of a case's queries, and going through all of them a few at a time."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike

from attncore.cases.case import Case
from attncore.cases.masks.mask import Ints

_PAIRS_AT_ONCE = {"cuda": 2**26, "cpu": 2**22}


@dataclass(frozen=True)
class Queries:
    """The three have the same number of axes, and broadcast. A negative row stands for none."""

    request: Ints
    head: Ints
    row: Ints

    @classmethod
    def grid(cls, requests: ArrayLike, heads: ArrayLike, rows: ArrayLike) -> "Queries":
        """Every combination, with the axes [requests, heads, rows]."""
        return cls(*np.ix_(*(np.asarray(x, dtype=np.int64) for x in (requests, heads, rows))))

    def are_real(self, case: Case) -> np.ndarray:
        """Whether each is a query of its request, and not padding."""
        return (self.row >= 0) & (self.row < np.asarray(case.query_lengths)[self.request])


@dataclass(frozen=True)
class Chunk:
    """Some rows of one request, or all rows of several requests of the same size."""

    queries: Queries  # a grid, with every head
    keys: int  # of each request
    tokens: slice  # its queries, numbered through the whole batch
    key_tokens: slice  # the same for its keys

    @property
    def requests(self) -> int:
        return self.queries.request.size


def requests_of_one_size(case: Case) -> Iterator[tuple[range, int, int]]:
    """Neighbours of equal size, with the queries and the keys of each."""
    first = 0
    sizes = zip(case.query_lengths, case.key_lengths, strict=True)
    for (queries, keys), equal in itertools.groupby(sizes):
        requests = range(first, first + len(list(equal)))
        first = requests.stop
        yield requests, queries, keys


def chunks(case: Case, device: torch.device, heads: int) -> Iterator[Chunk]:
    """All queries in order. A number for each pair of so many `heads` of a chunk fits in memory."""
    token, key_token = 0, 0
    for requests, queries, keys in requests_of_one_size(case):
        room = _PAIRS_AT_ONCE[device.type] // max(keys, 1)
        row_step = max(room // heads, 1)
        request_step = max(room // max(heads * queries, case.head_dim, case.dim_v), 1)
        for at in range(0, len(requests), request_step):
            some = requests[at : at + request_step]
            key_tokens = slice(key_token, key_token + len(some) * keys)
            for first_row in range(0, queries, row_step):
                rows = range(first_row, min(first_row + row_step, queries))
                tokens = slice(token, token + len(some) * len(rows))
                yield Chunk(Queries.grid(some, range(case.heads_q), rows), keys, tokens, key_tokens)
                token = tokens.stop
            key_token = key_tokens.stop
