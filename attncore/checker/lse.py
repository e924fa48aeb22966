"""The log-sum-exp of each row's scores, which a kernel may return beside its output."""

import math
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from attncore.cases.case import Case
from attncore.checker.error_map import ErrorMap
from attncore.checker.verdict import Verdict, unless_within
from attncore.checker.visibility import Visibility, visibility_of

_COUNT_TOLERANCE = 0.01  # the weights are equal, so only their sum and its logarithm are rounded


def output_and_lse(returned: Any) -> tuple[Any, Any]:
    """Some libraries return `(out, None)` unless they are asked for it."""
    is_pair = isinstance(returned, tuple | list) and len(returned) == 2
    return (returned[0], returned[1]) if is_pair else (returned, None)


def in_nats(case: Case, lse: Tensor, base: float) -> Tensor:
    """It takes and gives [tokens, heads, 1]. Libraries disagree on a row that sees no key, so such
    a row is set to zero, as it is in the reference."""
    return (lse * math.log(base)).masked_fill_(_sees_no_key(case, lse.device), 0)


@lru_cache(maxsize=1)
def _sees_no_key(case: Case, device: torch.device) -> Tensor:
    return visibility_of(case, device).keys[..., None] == 0


def judge_counts(visibility: Visibility, lse: Tensor) -> Verdict:
    """Where all scores are zero, it is the logarithm of the number of keys, in every row."""
    error = (lse[..., 0] - visibility.keys.clamp(min=1).log()).abs_()
    errors = ErrorMap.everywhere(visibility.case, "lse", error / _COUNT_TOLERANCE)
    return unless_within("the log-sum-exp does not count the keys", errors)
