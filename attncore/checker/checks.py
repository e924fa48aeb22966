"""The checks that make up a verdict, each on inputs of its own. docs/method.md has the reasons."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from attncore.backends.load import Adapter
from attncore.cases.case import Case
from attncore.checker import dropout
from attncore.checker.bounds import judge
from attncore.checker.inputs import Inputs, Outputs, random_inputs, shift_logits
from attncore.checker.mask_probe import MaskProbe
from attncore.checker.placement import Placement, Workspace
from attncore.checker.reference import NAIVE_LIMIT, reference
from attncore.checker.runner import Runner
from attncore.checker.sample import Sample, some_groups, some_rows
from attncore.checker.tensor_files import real_inputs
from attncore.checker.tokens import first_tokens
from attncore.checker.verdict import Verdict

# Scores near 50 are a quarter apart in bf16, so a kernel that rounds them is several percent off.
_LARGE_SCORES_LIMIT = 0.25


@dataclass(frozen=True)
class Check:
    """Inputs, and how to judge a kernel's outputs on them. One serves every kernel of a case."""

    inputs: Inputs
    judge: Callable[[Outputs], Verdict]
    with_dropout: bool = False  # the others check a case with dropout at p = 0
    forward_only: bool = False


def case_inputs(case: Case, device: torch.device, tensors: str | None = None) -> Inputs:
    """The inputs that the case names, which are those that it is timed on."""
    if tensors:
        return real_inputs(case, Path(tensors), device)
    return random_inputs(case, device, case.inputs)


def first_checks(case: Case, inputs: Inputs) -> Iterator[Check]:
    """The checks on the case's own inputs."""
    device = inputs.q.device
    sample = some_groups(case, device) if case.backward else None
    sample = sample or some_rows(case, device, draw=0)
    expected = reference(case, inputs, sample)
    names = "float64 reference, fresh inputs after timing, mask probe"
    if case.softcap:
        names += ", scores near the softcap"
    if case.dropout:
        names += ", all at dropout 0; dropout's rate and scale checked statistically"

    def against_reference(outputs: Outputs) -> Verdict:
        verdict = judge(case, outputs, expected)
        verdict.accuracy.coverage, verdict.accuracy.checks = sample.coverage(case), names
        return verdict

    yield Check(inputs, against_reference)
    if case.dropout:
        yield Check(inputs, partial(dropout.judge_both_passes, case, inputs), with_dropout=True)


def later_checks(case: Case, device: torch.device) -> Iterator[Check]:
    """The checks on other inputs. After timing, they also catch a kernel that goes stale."""
    fresh = random_inputs(case, device, "normal", draw=1)
    yield _on_sampled_rows(case, fresh, "right at first, but on fresh inputs")
    del fresh
    if case.softcap:
        inputs = _scores_near_the_cap(case, case.softcap, device)
        yield _on_sampled_rows(case, inputs, "with scores near the softcap,", _LARGE_SCORES_LIMIT)
    probe = MaskProbe(case, device)
    inputs = probe.inputs()
    yield Check(inputs, probe.judge, forward_only=True)
    if case.dropout:
        judge_dropout = partial(dropout.judge_rate_and_scale, probe)
        yield Check(inputs, judge_dropout, with_dropout=True, forward_only=True)


def run_check(check: Check, runner: Runner) -> Verdict:
    """The check's inputs must be loaded, and the runner's context entered."""

    def attempt(gated: bool) -> Verdict:
        outputs = runner.outputs(gated, check.forward_only)
        verdict = check.judge(outputs)
        runner.spoil(outputs)
        return verdict

    gated = attempt(gated=True)
    if not gated.problem or runner.placement.device.type != "cuda":
        return gated
    if (synchronised := attempt(gated=False)).problem:
        return synchronised
    why = "it is right only after a device-wide synchronisation, so it races or leaves work"
    return replace(gated, problem=f"{why} on another stream; without one, {gated.problem}")


def check_kernel(case: Case, adapter: Adapter, device: torch.device) -> Verdict:
    """Runs every check on one kernel, in this process. Its exceptions are the caller's."""
    workspace = Workspace(case, case_inputs(case, device))
    placement = Placement(workspace, adapter.accept(case))
    verdicts = []
    with torch.set_grad_enabled(case.backward):
        runner = Runner(case, adapter, placement)
        exact = Runner(replace(case, dropout=0.0), adapter, placement) if case.dropout else runner
        for checks in (first_checks(case, workspace.inputs), later_checks(case, device)):
            for check in checks:
                workspace.load(check.inputs)
                with runner.prepared.context():
                    verdicts.append(run_check(check, runner if check.with_dropout else exact))
    return next((verdict for verdict in verdicts if verdict.problem), verdicts[0])


def _scores_near_the_cap(case: Case, cap: float, device: torch.device) -> Inputs:
    """Normal scores are too small for a cap of 50 to change anything that bf16 can see."""
    inputs = random_inputs(case, device, "normal", draw=2)
    drawn = inputs.q[..., 0].float()
    shifts = cap * (drawn.sign() / 2 + drawn.clamp(-2, 2) / 4)  # from half the cap to the cap
    shift_logits(case, inputs.q.mul_(3), inputs.k, shifts)
    return inputs


def _on_sampled_rows(
    case: Case, inputs: Inputs, preface: str, naive_limit: float = NAIVE_LIMIT
) -> Check:
    """Compares some rows of every head with the reference, and every head's dK and dV."""
    sample = some_rows(case, inputs.q.device, draw=1)
    if inputs.do is not None:
        # With dO zero elsewhere, the sampled rows alone give dK and dV.
        inputs.do.mul_(_is_sampled(case, sample).to(inputs.do.device)[..., None])
        sample = replace(sample, has_key_gradients=True)
    expected = reference(case, inputs, sample, naive_limit)

    def against_reference(outputs: Outputs) -> Verdict:
        verdict = judge(case, outputs, expected)
        return replace(verdict, problem=verdict.problem and f"{preface} {verdict.problem}")

    return Check(inputs, against_reference)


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
