"""Sums over the keys that each query sees, and over the queries that see each key."""

import torch

from attncore.cases.case import Case
from attncore.cases.masks.mask import Ranges
from attncore.checker.visibility.base import Visibility
from attncore.checker.visibility.pairs import PairVisibility
from attncore.checker.visibility.ranges import RangeVisibility

__all__ = ["Visibility", "visibility_of"]


def visibility_of(case: Case, device: torch.device) -> Visibility:
    if isinstance(case.mask, Ranges):
        return RangeVisibility(case, device)
    return PairVisibility(case, device)
