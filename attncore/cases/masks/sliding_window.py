"""The causal sliding window: a query sees its last `size` keys, its own included."""

from dataclasses import dataclass
from typing import Any

from attncore.cases.masks.band import Band, Ints, pairs_up_to


@dataclass(frozen=True)
class SlidingWindow(Band):
    size: int

    def key_range(self, position: Any, keys: Any) -> tuple[Any, Any]:
        return position + 1 - self.size, position + 1

    def pairs(self, queries: Ints, keys: Ints) -> Ints:
        return pairs_up_to(0, queries, keys) - pairs_up_to(-self.size, queries, keys)

    @property
    def formula(self) -> str:
        return f"(key <= position) & (key > position - {self.size})"

    def edges(self, keys: int) -> list[int]:
        return [self.size, keys - self.size]
