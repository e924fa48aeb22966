"""A mask says which keys each query sees. Here is what can be known of one without torch."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Shares = NDArray[np.float64]  # for each pixel of a picture, the share of its pairs that are seen

PIXELS = 96  # along each side of a picture
_ROWS_FOR_A_PIXEL = 4


@dataclass(frozen=True)
class Sizes:
    """The queries and the keys of each request. The batch is so many `copies` of these."""

    queries: Ints
    keys: Ints
    copies: int


class Mask(ABC):
    @abstractmethod
    def total_pairs(self, sizes: Sizes, heads: int) -> int:
        """The pairs of a query and a key that it sees, in a batch of so many heads."""

    @abstractmethod
    def keys_read(self, sizes: Sizes) -> int:
        """The keys of a batch that any query sees."""

    @abstractmethod
    def picture(self, request: int, queries: int, keys: int) -> Shares:
        """The first head of a request, in pixels whose borders are the `pixel_edges`."""

    def edges(self, keys: int) -> list[int]:
        """The positions at which this mask changes its shape, where the checker looks closely."""
        return []


class Ranges(Mask):
    """A query sees a few ranges of keys, which depend only on its row and its request's size."""

    @abstractmethod
    def spans(self, rows: Ints, queries: Ints, keys: Ints) -> tuple[Ints, Ints]:
        """The starts and the stops of each row's ranges, along a new last axis."""

    def row_runs(self, queries: int) -> Ints:
        """Cuts the queries into runs that see the same keys: run i is [cuts[i], cuts[i + 1])."""
        return np.arange(queries + 1)

    def keys_read(self, sizes: Sizes) -> int:
        queries, keys = sizes.queries, sizes.keys
        first_seen = self.spans(np.zeros_like(queries), queries, keys)[0].min(axis=-1)
        return sizes.copies * int((keys - first_seen)[queries > 0].sum())

    def picture(self, request: int, queries: int, keys: int) -> Shares:
        def seen_before(rows: Ints, edges: Ints) -> Ints:
            sizes = np.full_like(rows, queries), np.full_like(rows, keys)
            return keys_before(edges, *self.spans(rows, *sizes))

        return sampled_picture(queries, keys, seen_before)


def pixel_edges(tokens: int) -> Ints:
    return np.unique(np.linspace(0, tokens, PIXELS + 1).astype(np.int64))


def keys_before(edges: Ints, starts: Ints, stops: Ints) -> Ints:
    """How many keys of all these ranges lie before each edge."""
    starts, stops = starts.reshape(-1, 1), stops.reshape(-1, 1)
    counts: Ints = (np.clip(edges, starts, stops) - starts).sum(axis=0)
    return counts


def sampled_picture(queries: int, keys: int, seen_before: Callable[[Ints, Ints], Ints]) -> Shares:
    """From a few rows for each pixel: counting all would take minutes on a long case.

    `seen_before(rows, edges)` counts the pairs of those rows whose key lies before each edge.
    """
    row_edges, key_edges = pixel_edges(queries), pixel_edges(keys)
    shares = np.zeros((len(row_edges) - 1, len(key_edges) - 1))
    for pixel, (first, end) in enumerate(itertools.pairwise(row_edges)):
        rows = np.unique(np.linspace(first, end - 1, _ROWS_FOR_A_PIXEL).astype(np.int64))
        shares[pixel] = np.diff(seen_before(rows, key_edges)) / np.diff(key_edges) / len(rows)
    return shares
