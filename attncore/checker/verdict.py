"""What one check found."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from attncore.cases.case import Case
from attncore.checker.error_map import TENSOR_NAMES, ErrorMap
from attncore.result import Accuracy


@dataclass(frozen=True)
class Verdict:
    problem: str | None = None
    accuracy: Accuracy = field(default_factory=Accuracy)  # as far as this check measured it


def wrong_at(what: str, errors: ErrorMap) -> Verdict:
    return Verdict(f"{what}: {errors.words()}", Accuracy(error_map=errors.to_json()))


def non_finite(case: Case, name: str, result: Tensor) -> Verdict | None:
    if all(edge.isfinite() for edge in result.aminmax()):
        return None
    errors = ErrorMap.everywhere(case, name, torch.where(result.isfinite().all(-1), 0, torch.inf))
    return wrong_at(f"{TENSOR_NAMES[name]} holds NaN or Inf, or was left unwritten", errors)
