"""The two-sided window of an encoder: a query sees the keys fewer than `size` places from it."""

from dataclasses import dataclass
from typing import Any

from attncore.cases.masks.band import Band


@dataclass(frozen=True)
class TwoSidedWindow(Band):
    size: int

    def key_range(self, position: Any, keys: Any) -> tuple[Any, Any]:
        return position + 1 - self.size, position + self.size

    @property
    def formula(self) -> str:
        return f"abs(key - position) < {self.size}"

    def edges(self, keys: int) -> list[int]:
        return [self.size, keys - self.size]
