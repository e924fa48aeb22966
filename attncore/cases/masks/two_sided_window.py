"""The two-sided window of an encoder: a query sees the keys fewer than `size` places from it."""

from dataclasses import dataclass
from typing import Any

from attncore.cases.masks.band import Band, Ints, pairs_up_to


@dataclass(frozen=True)
class TwoSidedWindow(Band):
    size: int

    def key_range(self, position: Any, keys: Any) -> tuple[Any, Any]:
        return position + 1 - self.size, position + self.size

    def pairs(self, queries: Ints, keys: Ints) -> Ints:
        return pairs_up_to(self.size - 1, queries, keys) - pairs_up_to(-self.size, queries, keys)

    @property
    def formula(self) -> str:
        return f"abs(key - position) < {self.size}"

    def edges(self, keys: int) -> list[int]:
        return [self.size, keys - self.size]
