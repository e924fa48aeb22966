"""The sliding window: a query sees its last `size` keys, its own included."""

from dataclasses import dataclass
from typing import Any

from attncore.cases.masks.band import Band, pairs_up_to
from attncore.cases.masks.mask import Ints


@dataclass(frozen=True)
class Window(Band):
    size: int
    ahead: int  # the keys after its own that it sees too: none, or in an encoder `size - 1`

    def key_range(self, position: Any, keys: Any) -> tuple[Any, Any]:
        return position + 1 - self.size, position + (1 + self.ahead)

    def pairs(self, queries: Ints, keys: Ints) -> Ints:
        return pairs_up_to(self.ahead, queries, keys) - pairs_up_to(-self.size, queries, keys)

    @property
    def formula(self) -> str:
        if self.ahead:
            return f"abs(key - position) < {self.size}"
        return f"(key <= position) & (key > position - {self.size})"

    def edges(self, keys: int) -> list[int]:
        return [self.size, keys - self.size]
