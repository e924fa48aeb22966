"""One set of inputs against the reference: sampled rows, and any that the screen singles out."""

from dataclasses import replace

from torch import Tensor

from attncore.cases.case import Case
from attncore.checker import bounds
from attncore.checker.error_map import ErrorMap
from attncore.checker.inputs import Inputs, Outputs
from attncore.checker.reference import NAIVE_LIMIT, Expected, reference, reference_with
from attncore.checker.sample import Sample, these_rows
from attncore.checker.screen import Screen
from attncore.checker.verdict import Verdict, unless_within

_MAX_SUSPECTS = 256


class Comparison:
    """It serves every kernel of a case. `precisions` are those that the kernels declare."""

    def __init__(
        self,
        case: Case,
        inputs: Inputs,
        sample: Sample,
        precisions: set[str | None],
        naive_limit: float = NAIVE_LIMIT,
    ) -> None:
        self._case, self._inputs = case, inputs
        self._expected = {p: reference(case, inputs, sample, p, naive_limit) for p in precisions}
        self._screen = Screen(case, inputs) if sample.coverage(case) < 1 else None

    def judge(self, outputs: Outputs, precision: str | None) -> Verdict:
        expected = self._expected[precision]
        verdict = bounds.judge(self._case, outputs, expected)
        if not self._screen:
            return verdict
        out = outputs["out"]
        suspicion = self._screen.suspicion(out)
        # A fault in a few rows is better described by all of them than by those in the sample.
        if verdict.problem and not (
            (suspicion > 1).sum() <= _MAX_SUSPECTS and out.isfinite().all()
        ):
            return verdict
        found = self._judge_suspects(out, suspicion, precision, expected["out"])
        return verdict.overruled_by(found) if found.problem else verdict

    def _judge_suspects(
        self, out: Tensor, suspicion: Tensor, precision: str | None, sampled: Expected
    ) -> Verdict:
        case, suspects = self._case, int((suspicion > 1).sum())
        if not suspects:
            return Verdict()
        worst = suspicion.flatten().topk(min(suspects, _MAX_SUSPECTS)).indices
        sample = these_rows(case, (worst // case.heads_q).cpu(), (worst % case.heads_q).cpu())
        forward = replace(self._inputs, do=None)
        expected = reference_with(case, forward, sample, precision, sampled.rounded_scores)["out"]
        # The screen's limit is the least that a bound can be, so other rows show as at most 1.
        ratio = suspicion.clamp(max=1)
        ratio[expected.token, expected.head] = bounds.row_ratios("out", out, expected).float()
        wrong = ratio > 1
        errors = ErrorMap.everywhere(case, "out", ratio)
        what = f"the output has single rows up to {float(ratio.max()):.3g}× their allowed error"
        if suspects > _MAX_SUSPECTS and wrong.flatten()[worst].all():
            what += f", and of {suspects:,} suspect rows only the worst were examined"
        return unless_within(what, errors)
