"""A small summary of a result that passed, against which each timed call's result is held."""

import torch
from torch import Tensor

from attncore.checker.error_map import SUBJECTS, ErrorMap
from attncore.checker.inputs import Outputs
from attncore.checker.placement import Placement
from attncore.checker.verdict import Verdict, first_non_finite, unless_within

_LEAST_TOLERANCE = 0.1  # of a row's size
_TIMES_BOUND = 10
_NOISE = 1e-3  # some gradients are zero but for rounding
_ROWS_FOR_A_STEADY_SIZE = 256


class Signature:
    """The sum of each row. Under dropout, whose mask changes, only their overall size is held."""

    def __init__(
        self, placement: Placement, outputs: Outputs, rel_bounds: dict[str, float]
    ) -> None:
        self._placement, self.inputs = placement, placement.workspace.inputs
        self._sums = {name: _row_sums(x) for name, x in outputs.items()}
        self._limits = {}
        for name, x in outputs.items():
            size = torch.linalg.vector_norm(x, dim=-1, keepdim=True, dtype=torch.float32)
            tolerance = max(_TIMES_BOUND * rel_bounds.get(name, 0), _LEAST_TOLERANCE)
            noise = _NOISE if name in ("dq", "dk", "dsinks") else 1e-30
            self._limits[name] = tolerance * (size + size.mean()) + noise

    def judge(self, returned: dict[str, Tensor]) -> Verdict:
        """`returned` is in the backend's own layout."""
        placement = self._placement
        for name, x in returned.items():
            sums = placement.take(name, _row_sums(x.detach()))
            compare = self._by_size if placement.case.dropout else self._by_row
            if (verdict := compare(name, sums)).problem:
                verdict = first_non_finite(placement.case, {name: sums}) or verdict
                return verdict.prefaced("right when it was checked, but in a timed call")
        return Verdict()

    def _by_row(self, name: str, sums: Tensor) -> Verdict:
        ratio = ((sums - self._sums[name]).abs_() / self._limits[name])[..., 0]
        if ratio.max() <= 1:
            return Verdict()
        errors = ErrorMap.everywhere(self._placement.case, name, ratio)
        return unless_within(f"{SUBJECTS[name]} differs", errors)

    def _by_size(self, name: str, sums: Tensor) -> Verdict:
        size, checked = float(sums.norm()), float(self._sums[name].norm())
        is_steady = (
            name in ("out", "dv")
            and int(self._sums[name].count_nonzero()) >= _ROWS_FOR_A_STEADY_SIZE
        )
        if checked / 2 <= size <= 2 * checked or (not is_steady and sums.isfinite().all()):
            return Verdict()
        return Verdict(f"{SUBJECTS[name]} has a size of {size:.2g}, and not {checked:.2g}")


def _row_sums(x: Tensor) -> Tensor:
    return x.sum(-1, keepdim=True, dtype=torch.float32)
