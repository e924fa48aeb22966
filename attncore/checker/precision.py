"""The rounding that an approximate kernel declares, beyond that of the case's dtype.

"int8" allows Q, K and V in INT8, with as little as one scale for each tensor. "fp8" allows that,
and also any of Q, K, V and the weights in e4m3. An FP8 cache is not rounded a second time.
"""

from dataclasses import dataclass

from torch import Tensor

from attncore.cases.case import Case
from attncore.checker.inputs import Inputs

_E4M3_ERROR = 2.0**-4
_E4M3_SMALLEST_HALF = 2.0**-10
# An integer's error averages 0.58 of its largest, and a float's 0.4; the bounds expect the latter.
_INT8_ERROR = 1.4 / 254


@dataclass(frozen=True)
class Rounding:
    """The square of the largest error of one value x is `relative2` × x² + `absolute2`."""

    relative2: float = 0
    absolute2: float = 0

    def variance(self, x: Tensor) -> Tensor:
        return x.square().mul_(self.relative2).add_(self.absolute2)


@dataclass(frozen=True)
class Precision:
    q: Rounding
    k: Rounding
    v: Rounding
    weights: Rounding  # of a row's weights, scaled so that the largest is 1


def declared_precision(name: str, case: Case, inputs: Inputs) -> Precision:
    relative2 = _E4M3_ERROR**2 if name == "fp8" else 0

    def of(x: Tensor) -> Rounding:
        return Rounding(relative2, (_INT8_ERROR * float(x.abs().max())) ** 2)

    weights = Rounding(relative2, _E4M3_SMALLEST_HALF**2) if name == "fp8" else Rounding()
    k, v = (Rounding(), Rounding()) if case.kv_dtype else (of(inputs.k), of(inputs.v))
    return Precision(of(inputs.q), k, v, weights)
