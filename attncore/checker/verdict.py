"""What one check found."""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from attncore.cases.case import Case
from attncore.checker.error_map import SUBJECTS, ErrorMap
from attncore.result import Accuracy


@dataclass(frozen=True)
class Verdict:
    problem: str | None = None
    accuracy: Accuracy = field(default_factory=Accuracy)  # as far as this check measured it

    def overruled_by(self, later: "Verdict") -> "Verdict":
        """This verdict's figures, with a later one's problem and its map."""
        return Verdict(later.problem, replace(self.accuracy, error_map=later.accuracy.error_map))

    def prefaced(self, words: str) -> "Verdict":
        return replace(self, problem=self.problem and f"{words} {self.problem}")


def wrong_at(what: str, errors: ErrorMap) -> Verdict:
    return Verdict(f"{what}: {errors.words()}", Accuracy(error_map=errors.to_json()))


def unless_within(what: str, errors: ErrorMap) -> Verdict:
    """A verdict that says what is wrong and where, if any error is more than is allowed."""
    return Verdict() if (errors.ratio <= 1).all() else wrong_at(what, errors)


def first_non_finite(case: Case, outputs: dict[str, Tensor]) -> Verdict | None:
    return next(filter(None, (non_finite(case, name, x) for name, x in outputs.items())), None)


def non_finite(case: Case, name: str, result: Tensor) -> Verdict | None:
    if not result.numel() or torch.stack(result.aminmax()).isfinite().all():
        return None
    errors = ErrorMap.everywhere(case, name, torch.where(result.isfinite().all(-1), 0, torch.inf))
    return wrong_at(f"{SUBJECTS[name]} holds NaN or Inf, or was left unwritten", errors)
