"""The causal mask: a query sees the key at its own position, and those before it."""

from dataclasses import dataclass
from typing import Any

from attncore.cases.masks.band import Band


@dataclass(frozen=True)
class Causal(Band):
    def key_range(self, position: Any, keys: Any) -> tuple[Any, Any]:
        return 0, position + 1

    @property
    def formula(self) -> str:
        return "key <= position"
