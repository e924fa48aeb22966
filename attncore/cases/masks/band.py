"""Masks under which each query sees one range of keys, which depends only on its position."""

from abc import abstractmethod
from typing import Any

import numpy as np

from attncore.cases.masks.mask import Ints, Ranges, Sizes


class Band(Ranges):
    @abstractmethod
    def key_range(self, position: Any, keys: Any) -> tuple[Any, Any]:
        """The keys [start, stop) that the query at `position` sees, in a request of `keys` keys.

        The ends may lie outside the request. The arguments are numpy arrays or, in FlexAttention,
        torch tensors, so only arithmetic may be used on them.
        """

    @abstractmethod
    def pairs(self, queries: Ints, keys: Ints) -> Ints:
        """What `key_range` adds up to in each request, by a formula: there may be millions."""

    @property
    @abstractmethod
    def formula(self) -> str:
        """The same mask as a Python expression in `position` and `key`, for a snippet."""

    def spans(self, rows: Ints, queries: Ints, keys: Ints) -> tuple[Ints, Ints]:
        # Masks are aligned bottom-right: the last query has the position of the last key.
        start, stop = self.key_range(rows + keys - queries, keys)
        return np.clip(start, 0, keys)[..., None], np.clip(stop, 0, keys)[..., None]

    def total_pairs(self, sizes: Sizes, heads: int) -> int:
        of_requests = self.pairs(sizes.queries, sizes.keys).tolist()  # their sum may not fit int64
        return heads * sizes.copies * sum(of_requests)


def triangle(size: Ints) -> Ints:
    """1 + 2 + … + size, or 0 where the size is negative."""
    size = np.maximum(size, 0)
    return size * (size + 1) // 2


def pairs_up_to(offset: int, queries: Ints, keys: Ints) -> Ints:
    """The pairs of each request in which key <= position + offset."""
    unbounded = triangle(keys + offset) - triangle(keys + offset - queries)
    past_the_last_key = triangle(np.full_like(queries, offset)) - triangle(offset - queries)
    return unbounded - past_the_last_key
