"""The checks that make up a verdict, each on inputs of its own. docs/method.md has the reasons."""

import itertools
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from attncore.backends.load import Adapter
from attncore.cases.build import full_window
from attncore.cases.case import Case
from attncore.checker import dropout
from attncore.checker.bounds import judge
from attncore.checker.error_map import TENSOR_NAMES
from attncore.checker.inputs import Inputs, Outputs, random_inputs
from attncore.checker.mask_probe import MaskProbe
from attncore.checker.placement import Placement, Workspace
from attncore.checker.reference import NAIVE_LIMIT, reference
from attncore.checker.runner import Runner
from attncore.checker.sample import Sample, some_groups, some_rows
from attncore.checker.telling_inputs import telling_inputs, telling_names
from attncore.checker.tensor_files import real_inputs
from attncore.checker.tokens import first_tokens
from attncore.checker.verdict import Verdict

# Scores near 50 are a quarter apart in bf16, so a kernel that rounds them is several percent off.
_LARGE_SCORES_LIMIT = 0.25


_REPEATS = 4  # of a deterministic kernel's call

Precisions = Collection[str | None]  # those that the kernels declare; None is the case's dtype


@dataclass(frozen=True)
class Check:
    """Inputs, and how to judge a kernel's outputs on them. One serves every kernel of a case."""

    inputs: Inputs
    judge: Callable[[Outputs, str | None], Verdict]  # it also gets the kernel's precision
    with_dropout: bool = False  # the others check a case with dropout at p = 0
    forward_only: bool = False
    repeats: int = 0  # further calls, which must give the very same bits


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
    expected = {name: reference(case, inputs, sample, name) for name in precisions}
    full = None
    if case.sparse and case.tensors_sha256:  # on random values, every key matters as much
        forward = replace(full_window(case), phase="fwd")
        full = reference(forward, replace(inputs, do=None), sample)["out"]

    def against_reference(outputs: Outputs, precision: str | None) -> Verdict:
        verdict = judge(case, outputs, expected[precision])
        accuracy = verdict.accuracy
        accuracy.coverage, accuracy.checks = sample.coverage(case), _names_of_checks(case)
        if full:
            lost = outputs["out"][full.token, full.head] - full.value
            accuracy.full_attention_error = float(lost.norm() / full.value.norm())
        return verdict

    yield Check(inputs, against_reference, repeats=_REPEATS if case.deterministic else 0)
    if case.dropout:
        yield Check(
            inputs,
            lambda outputs, _: dropout.judge_both_passes(case, inputs, outputs),
            with_dropout=True,
        )


def later_checks(case: Case, device: torch.device, precisions: Precisions) -> Iterator[Check]:
    """The checks on other inputs. After timing, they also catch a kernel that goes stale."""
    fresh = random_inputs(case, device, "normal", draw=1)
    yield _on_sampled_rows(case, fresh, precisions, "right at first, but on fresh inputs")
    del fresh
    for name, inputs in telling_inputs(case, device):
        yield _on_sampled_rows(case, inputs, precisions, f"with {name},", _LARGE_SCORES_LIMIT)
    probe = MaskProbe(case, device)
    inputs = probe.inputs()
    yield Check(inputs, lambda outputs, _: probe.judge(outputs), forward_only=True)
    if case.dropout:
        yield Check(
            inputs,
            lambda outputs, _: dropout.judge_rate_and_scale(probe, outputs),
            with_dropout=True,
            forward_only=True,
        )


def _names_of_checks(case: Case) -> str:
    names = ["float64 reference", "fresh inputs after timing", *telling_names(case), "mask probe"]
    if case.deterministic:
        names.append("repeated calls")
    if case.dropout:
        names.append("all at dropout 0; dropout's rate and scale checked statistically")
    return ", ".join(names)


def run_check(check: Check, runner: Runner) -> Verdict:
    """The check's inputs must be loaded, and the runner's context entered."""

    def attempt(gated: bool) -> Verdict:
        outputs = runner.outputs(gated, check.forward_only)
        verdict = check.judge(outputs, runner.prepared.precision)
        if check.repeats and not verdict.problem:
            verdict = replace(verdict, problem=_unrepeatable(outputs, runner, check.repeats))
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
        precisions = [runner.prepared.precision]
        first = first_checks(case, workspace.inputs, precisions)
        for check in itertools.chain(first, later_checks(case, device, precisions)):
            workspace.load(check.inputs)
            with runner.prepared.context():
                verdicts.append(run_check(check, runner if check.with_dropout else exact))
    return next((verdict for verdict in verdicts if verdict.problem), verdicts[0])


def _unrepeatable(first: Outputs, runner: Runner, repeats: int) -> str | None:
    for _ in range(repeats):
        for name, result in runner.outputs(gated=False).items():
            if differing := int((result != first[name]).sum()):
                return (
                    f"it is not deterministic: {differing:,} values of {TENSOR_NAMES[name]} "
                    "differ between two calls on the same inputs"
                )
    return None


def _on_sampled_rows(
    case: Case,
    inputs: Inputs,
    precisions: Precisions,
    preface: str,
    naive_limit: float = NAIVE_LIMIT,
) -> Check:
    """Compares some rows of every head with the reference, and every head's dK and dV."""
    sample = some_rows(case, inputs.q.device, draw=1)
    if inputs.do is not None:
        # With dO zero elsewhere, the sampled rows alone give dK and dV.
        inputs.do.mul_(_is_sampled(case, sample).to(inputs.do.device)[..., None])
        sample = replace(sample, has_key_gradients=True)
    expected = {name: reference(case, inputs, sample, name, naive_limit) for name in precisions}

    def against_reference(outputs: Outputs, precision: str | None) -> Verdict:
        verdict = judge(case, outputs, expected[precision])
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
