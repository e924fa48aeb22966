"""What the probes ask of a mask."""

from abc import ABC, abstractmethod
from functools import cached_property

import torch
from torch import Tensor

from attncore.cases.case import Case
from attncore.cases.masks.mask import Ints
from attncore.checker.tokens import first_tokens, places

EVERY_ROW = slice(None)


class Visibility(ABC):
    """A case's masks on a device. Queries and keys are numbered through the whole batch."""

    def __init__(self, case: Case, device: torch.device) -> None:
        self.case, self.device = case, device
        self.request = places(case.query_lengths, device)[0]  # of each query
        self.first_keys = torch.from_numpy(first_tokens(case.key_lengths)).to(device)
        self.total_keys = sum(case.key_lengths)

    @cached_property
    def keys(self) -> Tensor:
        """How many each row sees, which broadcasts to [rows, query heads]."""
        return self.between(torch.arange(self.total_keys + 1, device=self.device))

    @property
    def reading_order(self) -> Tensor | None:
        """Every key, in the order in which a kernel meets it, unless that is the keys' own."""
        return None

    @abstractmethod
    def stretch(self) -> tuple[Ints, Ints]:
        """Where in each request's reading order the keys that matter begin, and where they end."""

    @abstractmethod
    def between(self, running_total: Tensor, rows: slice = EVERY_ROW) -> Tensor:
        """Sums over the keys that each row sees, given the totals before each key and after all.

        It takes [keys + 1, ...], and returns what broadcasts to [rows, query heads, ...].
        """

    @abstractmethod
    def sees(self, key: Tensor, rows: slice = EVERY_ROW) -> Tensor:
        """Whether each row sees some keys, which are [rows, 1 or query heads, any number]."""

    @abstractmethod
    def over_queries(self, values: Tensor, weights: Tensor) -> Tensor:
        """For each key and KV head, the weighted sum of the values of the rows that see it.

        It takes [queries, query heads, channels] and what broadcasts to [queries, query heads].
        """
