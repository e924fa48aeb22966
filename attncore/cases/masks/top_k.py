"""Top-k attention: each query sees a list of keys, or of blocks of keys, as an indexer picks."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from attncore.cases.masks.band import triangle
from attncore.cases.masks.mask import Ints, Mask, Shares, Sizes, keys_before, sampled_picture

_ENTRIES_AT_ONCE = 2**20


@dataclass(frozen=True)
class TopK(Mask):
    """A list has the query's own block, and one from each of `count` - 1 equal parts of the past.

    Within its own block, a query sees the keys up to its own. Without blocks, `block` is 1.
    """

    count: int
    block: int
    seed: int

    def lists(self, request: ArrayLike, position: ArrayLike) -> Ints:
        """[..., count], in no order. A query with fewer blocks lists them all, and then -1.

        Request r has the lists that request 0 would have with a seed that is r higher.
        """
        request, position = (np.asarray(x, dtype=np.int64)[..., None] for x in (request, position))
        own, slot = position // self.block, np.arange(self.count)
        part, parts = np.argsort(_scrambled(slot)), max(self.count - 1, 1)
        start, stop = part * own // parts, (part + 1) * own // parts
        chance = _scrambled(_scrambled(_scrambled(self.seed + request) + position) + slot)
        drawn = np.where(part == self.count - 1, own, start + chance % (stop - start).clip(min=1))
        return np.where(own < self.count, np.where(slot <= own, slot, -1), drawn)

    def pairs(self, queries: Ints, keys: Ints) -> Ints:
        """What the lists add up to in each request."""

        def before(position: Ints) -> Ints:
            seeing_all = position.clip(0, self.count * self.block)
            later = (position - seeing_all).clip(min=0)
            whole_blocks, rest = later // self.block, later % self.block
            in_own_blocks = whole_blocks * (self.block * (self.block + 1) // 2) + triangle(rest)
            in_earlier_blocks = later * (self.count - 1) * self.block
            total: Ints = triangle(seeing_all) + in_earlier_blocks + in_own_blocks
            return total

        return before(keys) - before(keys - queries)

    def total_pairs(self, sizes: Sizes, heads: int) -> int:
        return heads * sizes.copies * sum(self.pairs(sizes.queries, sizes.keys).tolist())

    def keys_read(self, sizes: Sizes) -> int:
        queries, keys = np.tile(sizes.queries, sizes.copies), np.tile(sizes.keys, sizes.copies)
        read = self.pairs(np.ones_like(keys), keys)  # by the last query
        for request in np.flatnonzero((queries > 1) & (read < keys)):
            unread = self._unread_blocks(int(request), int(queries[request]), int(keys[request]))
            read[request] = keys[request] - unread * self.block
        return int(read.sum())

    def _unread_blocks(self, request: int, queries: int, keys: int) -> int:
        cached_blocks = (keys - queries) // self.block  # each later one is some query's own
        is_read = np.zeros(cached_blocks, dtype=bool)
        step = max(_ENTRIES_AT_ONCE // self.count, 1)
        for first in range(keys - queries, keys, step):
            if is_read.all():
                break
            listed = self.lists(request, np.arange(first, min(first + step, keys)))
            is_read[listed[(listed >= 0) & (listed < cached_blocks)]] = True
        return int((~is_read).sum())

    def picture(self, request: int, queries: int, keys: int) -> Shares:
        def seen_before(rows: Ints, edges: Ints) -> Ints:
            position = rows + keys - queries
            listed = self.lists(request, position)
            stops = np.minimum((listed + 1) * self.block, position[:, None] + 1)
            return keys_before(edges, listed[listed >= 0] * self.block, stops[listed >= 0])

        return sampled_picture(queries, keys, seen_before)

    def edges(self, keys: int) -> list[int]:
        return [self.count * self.block, (keys - 1) // self.block * self.block]


def _scrambled(numbers: Ints) -> Ints:
    """Random-looking numbers below 2**62. Unlike a generator's, they never change with numpy."""
    bits: NDArray[np.uint64] = numbers.astype(np.uint64) + np.uint64(1)
    for _ in range(2):
        bits *= np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio
        bits ^= bits >> np.uint64(32)
    return (bits >> np.uint64(2)).astype(np.int64)
