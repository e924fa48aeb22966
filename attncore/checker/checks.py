"""The checks that make up a verdict, each on inputs of its own. docs/correctness.md says why."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from attncore.backends.load import Adapter
from attncore.cases.build import full_window
from attncore.cases.case import Case
from attncore.checker.check import Check, run_check
from attncore.checker.comparison import Comparison
from attncore.checker.inputs import Inputs, Outputs, random_inputs, shift_logits
from attncore.checker.invariance import InvarianceCheck, requests_to_try
from attncore.checker.placement import Placement, Workspace
from attncore.checker.probes import dropout, gradients
from attncore.checker.probes.keys import KeyProbe
from attncore.checker.probes.mask import MaskProbe
from attncore.checker.probes.peaks import peak_probes
from attncore.checker.reference import NAIVE_LIMIT, reference
from attncore.checker.runner import Runner
from attncore.checker.sample import Sample, some_groups, some_rows
from attncore.checker.stress_inputs import equal_scores, stress_inputs, stress_names
from attncore.checker.tensor_files import real_inputs
from attncore.checker.tokens import first_tokens
from attncore.checker.verdict import Verdict, first_non_finite
from attncore.checker.visibility import Visibility, visibility_of
from attncore.result import USUAL_CHECKS

# Scores near 50 are a quarter apart in bf16, so a kernel that rounds them is several percent off.
_LARGE_SCORES_LIMIT = 0.25
_SMALL_DO, _LOW_SCORE = 2.0**-20, -20.0
_REPEATS, _DETERMINISTIC_REPEATS = 2, 4

Precisions = set[str | None]  # those that the kernels declare; None is the case's dtype


def case_inputs(
    case: Case, device: torch.device, tensors: str | None = None, layout: str | None = None
) -> Inputs:
    """The inputs that the case names, which are those that it is timed on."""
    if tensors:
        return real_inputs(case, Path(tensors), layout, device)
    return random_inputs(case, device, case.inputs)


def first_checks(case: Case, inputs: Inputs, precisions: Precisions) -> Iterator[Check]:
    """The checks on the case's own inputs."""
    device = inputs.q.device
    sample = some_groups(case, device) if case.backward else None
    sample = sample or some_rows(case, device, draw=0)
    comparison = Comparison(case, inputs, sample, precisions)
    full = None
    if case.sparse and case.tensors_sha256:  # on random values, every key matters as much
        forward = replace(full_window(case), phase="fwd")
        full = reference(forward, replace(inputs, do=None), sample)["out"]

    def against_reference(outputs: Outputs, precision: str | None) -> Verdict:
        verdict = comparison.judge(outputs, precision)
        accuracy = verdict.accuracy
        accuracy.coverage = sample.coverage(case) if case.backward else 1.0
        accuracy.checks = _names_of_checks(case, precision)
        if full:
            lost = outputs["out"][full.token, full.head] - full.value
            accuracy.full_attention_error = float(lost.norm() / full.value.norm())
        return verdict

    repeats = _DETERMINISTIC_REPEATS if case.deterministic else _REPEATS
    yield Check(inputs, against_reference, gated=True, repeats=repeats)
    if case.dropout:
        yield Check(
            inputs,
            lambda outputs, _: dropout.judge_both_passes(case, inputs, outputs),
            gated=True,
            with_dropout=True,
        )


def later_checks(case: Case, device: torch.device, precisions: Precisions) -> Iterator[Check]:
    """The checks on other inputs. After timing, they also catch a kernel that goes stale."""
    yield from _fresh_checks(case, device, precisions)
    for name, inputs in stress_inputs(case, device):
        check = _against_reference(case, inputs, precisions, _LARGE_SCORES_LIMIT)
        yield _prefaced(check, f"with {name},")
    if "fp8" in precisions:
        yield _long_sum_check(case, device)
    make_checks = _probes_against_reference if case.score_mod else _probe_checks
    yield from make_checks(visibility_of(case, device), precisions)


def _probe_checks(visibility: Visibility, precisions: Precisions) -> Iterator[Check]:
    case, device = visibility.case, visibility.device
    yield from _mask_checks(MaskProbe(visibility))
    if case.dropout:
        yield from _kept_weight_checks(case, device, precisions)
    for peaks in peak_probes(visibility):
        yield Check(peaks.inputs(), peaks.judge)
    yield from _key_checks(KeyProbe(visibility))
    if case.backward and case.head_dim >= gradients.MIN_HEAD_SIZE:
        terms = gradients.GradientProbe(visibility)
        yield Check(terms.inputs, terms.judge)
    if case.backward and case.dropout and min(case.head_dim, case.dim_v) >= dropout.MIN_HEAD_SIZE:
        dropped = dropout.DropoutProbe(visibility)
        yield Check(dropped.inputs, dropped.judge, with_dropout=True)


def _probes_against_reference(visibility: Visibility, precisions: Precisions) -> Iterator[Check]:
    """Under a user's `score_mod`, only the reference knows the answer to a probe."""
    forward = replace(visibility.case, phase="fwd")

    def check(inputs: Inputs, words: str) -> Check:
        compared = _against_reference(
            forward, replace(inputs, do=None), precisions, _LARGE_SCORES_LIMIT
        )
        return _prefaced(replace(compared, gated=False, forward_only=True), words)

    yield check(MaskProbe(visibility).inputs(score=0), "with a few keys marked in V,")
    for peaks in peak_probes(visibility):
        yield check(peaks.inputs(), "with a few scores far above the rest,")


def _fresh_checks(case: Case, device: torch.device, precisions: Precisions) -> Iterator[Check]:
    inputs = random_inputs(case, device, "normal", draw=1)
    small = ""
    if inputs.do is not None and case.dtype != "fp16":  # fp16 is trained with a scaled loss
        inputs.do.mul_(_SMALL_DO)
        small = " with a dO as small as in training"
    check = _against_reference(case, inputs, precisions)
    yield _prefaced(check, f"right at first, but on fresh inputs{small},")
    if case.backward:
        # A key past the end that backward leaves unmasked has a score of 0, far above these.
        q, k = inputs.q.clone(), inputs.k.clone()
        shift_logits(case, q, k, _LOW_SCORE)
        sinks = None if inputs.sinks is None else inputs.sinks + _LOW_SCORE
        low = replace(inputs, q=q, k=k, sinks=sinks, do=random_inputs(case, device, "normal").do)
        finite = Check(low, lambda outputs, _: first_non_finite(case, outputs) or Verdict())
        yield _prefaced(finite, f"with every score near {_LOW_SCORE:g},")


def _long_sum_check(case: Case, device: torch.device) -> Check:
    """The rounding that an FP8 kernel declares would hide this fault on other inputs."""
    check = _against_reference(case, equal_scores(case, device), {"fp8"})

    def judge(outputs: Outputs, precision: str | None) -> Verdict:
        verdict = check.judge(outputs, precision) if precision == "fp8" else Verdict()
        return verdict.prefaced("with equal scores, where only its sums can lose accuracy,")

    return replace(check, judge=judge, gated=False, forward_only=True)


def _kept_weight_checks(
    case: Case, device: torch.device, precisions: Precisions
) -> Iterator[Check]:
    stressing = [inputs for _, inputs in stress_inputs(case, device)]
    sample = replace(some_rows(case, device, draw=2), has_key_gradients=False)
    for scores in stressing or [random_inputs(case, device, "normal", draw=1)]:
        inputs = dropout.with_marked_values(case, scores)
        expected = {
            p: reference(case, inputs, sample, p, _LARGE_SCORES_LIMIT)["out"] for p in precisions
        }
        judge = partial(dropout.judge_kept_weights, case, expected)
        yield Check(inputs, judge, with_dropout=True, forward_only=True)


def _prefaced(check: Check, words: str) -> Check:
    return replace(check, judge=lambda *result: check.judge(*result).prefaced(words))


def _mask_checks(probe: MaskProbe) -> Iterator[Check]:
    inputs = probe.inputs()
    yield Check(inputs, lambda outputs, _: probe.judge(outputs), forward_only=True)
    if probe.case.dropout:
        yield Check(
            inputs,
            lambda outputs, _: dropout.judge_rate_and_scale(probe, outputs),
            with_dropout=True,
            forward_only=True,
        )


def _key_checks(probe: KeyProbe) -> Iterator[Check]:
    for favouring in (False, True):
        yield Check(probe.inputs(favouring), partial(probe.judge, favouring), forward_only=True)


def _names_of_checks(case: Case, precision: str | None) -> str:
    names = [*USUAL_CHECKS, *stress_names(case)]
    if case.score_mod:
        names.remove("cancelling values")
    if precision == "fp8":
        names.append("equal scores")
    if case.backward and not case.score_mod:
        names.append("gradient probe")
    if case.batch_invariant:
        names.append("batch invariance")
    if case.dropout:
        names.append("all at dropout 0; then dropout's rate, scale, randomness and kept weights")
    if case.dropout and case.backward:
        names.append("and its mask in each gradient")
    return ", ".join(names)


def check_kernel(case: Case, adapter: Adapter, device: torch.device) -> Verdict:
    """Runs every check on one kernel, in this process. Its exceptions are the caller's."""
    workspace = Workspace(case, case_inputs(case, device))
    placement = Placement(workspace, adapter.accept(case))
    verdicts = []
    with torch.set_grad_enabled(case.backward):
        runner = Runner(case, adapter, placement)
        exact = Runner(replace(case, dropout=0.0), adapter, placement) if case.dropout else runner
        precisions = {runner.prepared.precision}
        first = first_checks(case, workspace.inputs, precisions)
        for check in itertools.chain(first, later_checks(case, device, precisions)):
            workspace.load(check.inputs)
            with runner.prepared.context():
                verdicts.append(run_check(check, runner if check.with_dropout else exact))
            verdicts[0].accuracy.add_errors(verdicts[-1].accuracy)
            if verdicts[-1].problem:
                return verdicts[0].overruled_by(verdicts[-1])
        if not requests_to_try(case):
            return verdicts[0]
        invariance = InvarianceCheck(case, device)
        workspace.load(invariance.inputs)
        with runner.prepared.context():
            found = invariance.run(adapter, exact, verdicts[0].accuracy.repeatable)
    seen = found.accuracy.batch_invariant_result
    return Verdict(found.problem, replace(verdicts[0].accuracy, batch_invariant_result=seen))


def _against_reference(
    case: Case,
    inputs: Inputs,
    precisions: Precisions,
    naive_limit: float = NAIVE_LIMIT,
) -> Check:
    """Compares the output, some rows of every head's dQ, and every head's dK and dV."""
    sample = some_rows(case, inputs.q.device, draw=1)
    if inputs.do is not None:
        # With dO zero elsewhere, the sampled rows alone give dK and dV.
        inputs.do.mul_(_is_sampled(case, sample).to(inputs.do.device)[..., None])
        sample = replace(sample, has_key_gradients=True)
    comparison = Comparison(case, inputs, sample, precisions, naive_limit)
    return Check(inputs, comparison.judge, gated=True)


def _is_sampled(case: Case, sample: Sample) -> Tensor:
    """Booleans [tokens, query heads]."""
    starts = first_tokens(case.query_lengths)
    sampled = torch.zeros(int(starts[-1]), case.heads_kv, dtype=torch.bool)
    for part in sample.parts:
        group, column = (part.rows >= 0).nonzero()
        request, head = divmod(part.groups[group], case.heads_kv)
        token = starts[request] + part.rows[group, column]
        sampled[torch.from_numpy(token), torch.from_numpy(head)] = True
    return sampled.repeat_interleave(case.group, dim=1)
