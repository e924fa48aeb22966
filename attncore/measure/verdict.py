"""Holding a backend's results against the reference."""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor

from attncore.cases.case import Case
from attncore.measure.reference import Expected, unit_error
from attncore.measure.values import Results
from attncore.measure.where import NAMES, Spots
from attncore.store.schema import Row

_TIMES_NAIVE = {"out": 2, "dq": 3, "dk": 3, "dv": 3}
_TIMES_NOISE_IN_ALL = 0.6
_TIMES_NOISE_IN_A_ROW = 2.5
_BIAS_UNITS = 1.5  # an honest kernel may round its scale, or truncate its weights
_TF32_ERRORS = (5e-5, 3e-3)


@dataclass(frozen=True)
class Verdict:
    problem: str | None = None
    error_map: str | None = None
    figures: Row = field(default_factory=dict)


def wrong_at(what: str, spots: Spots, case: Case) -> Verdict:
    return Verdict(f"{what}: {spots.words(case)}", spots.map(case))


def judge(case: Case, results: Results, expected: dict[str, Expected]) -> Verdict:
    """The figures cover every result; the problem is that of the first wrong one."""
    figures: Row = {}
    wrong: list[Verdict] = []
    for name, result in results.items():
        verdict = non_finite(case, name, result)
        if name in expected:
            compared = _compare(case, name, result, expected[name])
            figures |= compared.figures
            verdict = verdict or compared
        if verdict and verdict.problem:
            wrong.append(verdict)
    if not wrong:
        return Verdict(figures=figures)
    return Verdict(wrong[0].problem, wrong[0].error_map, figures)


def non_finite(case: Case, name: str, result: Tensor) -> Verdict | None:
    if all(edge.isfinite() for edge in result.aminmax()):
        return None
    spots = Spots.everywhere(name, torch.where(result.isfinite().all(-1), 0, torch.inf))
    return wrong_at(f"{NAMES[name]} holds NaN or Inf, or was left unwritten", spots, case)


def _compare(case: Case, name: str, result: Tensor, e: Expected) -> Verdict:
    error = result[e.request, e.slot, e.head].double() - e.value
    row_error, naive = error.norm(dim=-1), e.naive_error.nan_to_num(0, 0)
    row_bound = torch.maximum(_TIMES_NAIVE[name] * naive, _TIMES_NOISE_IN_A_ROW * e.noise)
    spots = Spots(name, e.request, e.slot, e.head, row_error / row_bound)
    sizes = [x.norm() for x in (row_error, e.value, naive, e.noise, e.noise.square())]
    total, size, naive_total, noise, noise2, worst_row, largest = torch.stack(
        [*sizes, spots.ratio.max(), error.abs().max()]
    ).tolist()
    # When few rows carry the noise, their errors do not average out.
    chance = 2 * noise2 / noise
    bound = max(_TIMES_NAIVE[name] * naive_total, _TIMES_NOISE_IN_ALL * (noise + chance))
    size = max(size, noise)  # some gradients are exactly zero
    figures: Row = {f"{name}_rel_error": total / size, f"{name}_rel_bound": bound / size}
    if name == "out":
        figures |= {"rel_error": total / size, "max_abs_error": largest}

    problem = _bias(case, name, result, error, e) if math.isfinite(total) else None
    if not (total <= bound and worst_row <= 1) and not problem:
        problem = f"{NAMES[name]} is off by {total / size:.1e} where {bound / size:.1e} is allowed"
        bad_share = float((spots.ratio > 1).float().mean())
        if total <= bound:
            problem = f"{NAMES[name]} has single rows up to {worst_row:.3g}× their allowed error"
        elif case.dtype == "fp32" and bad_share > 0.5 and _looks_like_tf32(total / size):
            problem += ", as from TF32 or half-precision arithmetic in an fp32 case"
        problem += f": {spots.words(case)}" if bad_share else ", spread evenly over all rows"
    return Verdict(problem, spots.map(case) if problem else None, figures)


def _looks_like_tf32(relative_error: float) -> bool:
    return _TF32_ERRORS[0] < relative_error < _TF32_ERRORS[1]


def _bias(case: Case, name: str, result: Tensor, error: Tensor, e: Expected) -> str | None:
    """A factor too small to stand out of the rounding noise still shows in the mean."""
    floor = _BIAS_UNITS * unit_error(case, result.dtype, result.device)
    found = []
    for what, direction in (("the softmax scale", e.slope), (NAMES[name], e.value)):
        if direction is None:
            continue
        lengths = direction.norm(dim=-1)
        along, weight, doubt, total = torch.stack(
            [(error * direction).sum(), lengths.norm(), (e.noise * lengths).norm(), error.norm()]
        ).tolist()
        # Other faults shift the mean too; it is named only if it explains much of the error.
        if abs(along) > max(floor * weight**2 + 3 * doubt, 0.3 * weight * total):
            found.append((abs(along) / weight, f"{what} is about {1 + along / weight**2:.5g}×"))
    if not found or _clustered(error, e):
        return None
    return f"{max(found)[1]} what it should be, in all rows"


def _clustered(error: Tensor, e: Expected) -> bool:
    """Whether a tenth of the rows or more are far less wrong than the worst tenth."""
    ratio = (error.norm(dim=-1) / e.noise).sort().values
    return bool(ratio[len(ratio) * 9 // 10] > 20 * ratio[len(ratio) // 10])
