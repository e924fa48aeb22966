"""Holding a backend's results against the reference."""

import math

import torch
from torch import Tensor

from attncore.cases.case import Case
from attncore.checker.block import unit_error
from attncore.checker.error_map import SUBJECTS, ErrorMap
from attncore.checker.inputs import Outputs
from attncore.checker.reference import Expected
from attncore.checker.verdict import Verdict, non_finite
from attncore.result import Accuracy

_TIMES_NAIVE = {"out": 2, "lse": 2, "dq": 3, "dk": 3, "dv": 3, "dsinks": 3}
_TIMES_NOISE_IN_ALL = 0.6
_TIMES_NOISE_IN_A_ROW = 2.5
_BIAS_UNITS = 1.5  # an honest kernel may round its scale, or truncate its weights
_APPROXIMATE_BIAS = 0.02
_TF32_ERRORS = (5e-5, 3e-3)


def judge(case: Case, outputs: Outputs, expected: dict[str, Expected]) -> Verdict:
    """The verdict has the errors of every output, and the problem of the first wrong one."""
    accuracy, problem = Accuracy(), None
    for name, result in outputs.items():
        verdict = non_finite(case, name, result)
        if name in expected:
            compared = _compare(case, name, result, expected[name], accuracy)
            verdict = verdict or compared
        if verdict and name == "lse" and name in expected:
            verdict = _in_another_base(result, expected["lse"]) or verdict
        if verdict and not problem:
            problem, accuracy.error_map = verdict.problem, verdict.accuracy.error_map
    return Verdict(problem, accuracy)


def row_ratios(name: str, result: Tensor, e: Expected) -> Tensor:
    """The error of each expected row, as a multiple of its bound."""
    error: Tensor = torch.linalg.vector_norm(result[e.token, e.head].double() - e.value, dim=-1)
    return error / row_bounds(name, e)


def row_bounds(name: str, e: Expected) -> Tensor:
    naive = e.naive_error.nan_to_num(0, 0)
    return torch.maximum(_TIMES_NAIVE[name] * naive, _TIMES_NOISE_IN_A_ROW * e.noise)


def _compare(
    case: Case, name: str, result: Tensor, e: Expected, accuracy: Accuracy
) -> Verdict | None:
    """Notes the error and its bound in `accuracy`, and returns a verdict if it is too large."""
    error = result[e.token, e.head].double() - e.value
    row_error, naive = error.norm(dim=-1), e.naive_error.nan_to_num(0, 0)
    errors = ErrorMap(case, name, e.token, e.head, row_error / row_bounds(name, e))
    sizes = [x.norm() for x in (row_error, e.value, naive, e.noise, e.noise.square())]
    total, size, naive_total, noise, noise2, worst_row, largest = torch.stack(
        [*sizes, errors.ratio.max(), error.abs().max()]
    ).tolist()
    # When few rows carry the noise, their errors do not average out.
    chance = 2 * noise2 / noise
    bound = max(_TIMES_NAIVE[name] * naive_total, _TIMES_NOISE_IN_ALL * (noise + chance))
    size = max(size, noise)  # some gradients are exactly zero
    accuracy.rel_errors[name], accuracy.rel_bounds[name] = total / size, bound / size
    if name == "out":
        accuracy.max_abs_error = largest

    subject = SUBJECTS[name]
    # Any gross fault shrinks the result along the right one, so a factor must explain most of it.
    explained = 0.85 if total > 3 * bound else 0.3
    problem = _bias(case, name, result, error, e, explained) if math.isfinite(total) else None
    if not (total <= bound and worst_row <= 1) and not problem:
        problem = f"{subject} is off by {total / size:.1e} where {bound / size:.1e} is allowed"
        bad_share = float((errors.ratio > 1).float().mean())
        if total <= bound:
            problem = f"{subject} has single rows up to {worst_row:.3g}× their allowed error"
        elif case.dtype == "fp32" and bad_share > 0.5 and _looks_like_tf32(total / size):
            problem += ", as from TF32 or half-precision arithmetic in an fp32 case"
        problem += f": {errors.words()}" if bad_share else ", spread evenly over all rows"
    return Verdict(problem, Accuracy(error_map=errors.to_json())) if problem else None


def _in_another_base(lse: Tensor, e: Expected) -> Verdict | None:
    for factor, base, how in (
        (math.log(2), "base 2", "set the function's attribute lse_base = 2"),
        (1 / math.log(2), "base e", "remove the function's attribute lse_base"),
    ):
        if (row_ratios("lse", lse * factor, e) <= 1).all():
            return Verdict(f"the log-sum-exp would be right in {base}: {how}")
    return None


def _looks_like_tf32(relative_error: float) -> bool:
    return _TF32_ERRORS[0] < relative_error < _TF32_ERRORS[1]


def _bias(
    case: Case, name: str, result: Tensor, error: Tensor, e: Expected, explained: float
) -> str | None:
    """A factor too small to stand out of the rounding noise still shows in the mean."""
    floor = _BIAS_UNITS * unit_error(case, result.dtype, result.device)
    floor = _APPROXIMATE_BIAS if e.approximate else floor
    found = []
    for what, direction in (("the softmax scale", e.slope), (SUBJECTS[name], e.value)):
        if direction is None:
            continue
        lengths = direction.norm(dim=-1)
        along, weight, doubt, total = torch.stack(
            [(error * direction).sum(), lengths.norm(), (e.noise * lengths).norm(), error.norm()]
        ).tolist()
        # Other faults shift the mean too; it is named only if it explains much of the error.
        if weight**2 and abs(along) > max(
            floor * weight**2 + 3 * doubt, explained * weight * total
        ):
            found.append((abs(along) / weight, f"{what} is about {1 + along / weight**2:.5g}×"))
    if not found or _clustered(error, e):
        return None
    return f"{max(found)[1]} what it should be, in all rows"


def _clustered(error: Tensor, e: Expected) -> bool:
    """Whether a tenth of the rows or more are far less wrong than the worst tenth."""
    ratio = (error.norm(dim=-1) / e.noise).sort().values
    return bool(ratio[len(ratio) * 9 // 10] > 20 * ratio[len(ratio) // 10])
