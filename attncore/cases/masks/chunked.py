"""Chunked attention, as in Llama 4: causal, within aligned chunks of `size` positions."""

from dataclasses import dataclass
from typing import Any

from attncore.cases.masks.band import Band, triangle
from attncore.cases.masks.mask import Ints


@dataclass(frozen=True)
class Chunked(Band):
    size: int

    def key_range(self, position: Any, keys: Any) -> tuple[Any, Any]:
        return position // self.size * self.size, position + 1

    def pairs(self, queries: Ints, keys: Ints) -> Ints:
        def before(position: Ints) -> Ints:
            position = position.clip(min=0)
            chunks, rest = position // self.size, position % self.size
            return chunks * (self.size * (self.size + 1) // 2) + triangle(rest)

        return before(keys) - before(keys - queries)

    @property
    def formula(self) -> str:
        return f"(key <= position) & (key // {self.size} == position // {self.size})"

    def edges(self, keys: int) -> list[int]:
        return [self.size, (keys - 1) // self.size * self.size]
