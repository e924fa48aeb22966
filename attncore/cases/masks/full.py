"""No mask: every query sees every key of its request."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from attncore.cases.masks.band import Band
from attncore.cases.masks.mask import Ints


@dataclass(frozen=True)
class Full(Band):
    def key_range(self, position: Any, keys: Any) -> tuple[Any, Any]:
        return 0 * keys, keys

    def pairs(self, queries: Ints, keys: Ints) -> Ints:
        return queries * keys

    @property
    def formula(self) -> str:
        return "key >= 0"

    def row_runs(self, queries: int) -> Ints:
        return np.unique([0, queries])
