"""The causal mask: a query sees the key at its own position, and those before it."""

from dataclasses import dataclass
from typing import Any

from attncore.cases.masks.band import Band, pairs_up_to
from attncore.cases.masks.mask import Ints


@dataclass(frozen=True)
class Causal(Band):
    def key_range(self, position: Any, keys: Any) -> tuple[Any, Any]:
        return 0, position + 1

    def pairs(self, queries: Ints, keys: Ints) -> Ints:
        return pairs_up_to(0, queries, keys)

    @property
    def formula(self) -> str:
        return "key <= position"
