"""Batch invariance: a request's output has the same bits, whatever the rest of its batch is."""

import contextlib
from dataclasses import replace

import torch
from torch import Tensor

from attncore.backends.load import Adapter
from attncore.backends.user.kernel import UserKernel
from attncore.cases.case import Case
from attncore.checker.inputs import Inputs, make_inputs, random_inputs
from attncore.checker.placement import Placement, Workspace
from attncore.checker.runner import Runner
from attncore.checker.tokens import first_tokens
from attncore.checker.verdict import Verdict
from attncore.result import Accuracy

_COPIES = 4  # of a request that is alone in its case


class InvarianceCheck:
    """Runs some of a case's requests again, each in a batch of its own. It serves every kernel."""

    def __init__(self, case: Case, device: torch.device) -> None:
        self._case = replace(case, dropout=0.0)
        self.inputs = random_inputs(case, device, "normal", draw=6)

    def run(self, adapter: Adapter, runner: Runner, repeatable: bool | None) -> Verdict:
        """Its inputs must be loaded, and the context of the runner, which has no dropout, entered.

        A case that does not ask for invariance only records what was seen, if the batch caused it.
        """
        if self._case.batch_invariant:
            problem = self._difference(adapter, runner)
            if problem and repeatable is False:
                problem = "its bits change even from call to call in the same batch"
            problem = problem and f"it is not batch invariant: {problem}"
            return Verdict(problem, Accuracy(batch_invariant_result=not problem))
        # A user's kernel may be made for its case's shape alone, unless it knows of this option.
        is_for_any_batch = not isinstance(adapter, UserKernel) or "batch_invariant" in adapter.named
        if repeatable and is_for_any_batch:
            with contextlib.suppress(Exception):  # a library may decline the other batch
                same = not self._difference(adapter, runner)
                return Verdict(None, Accuracy(batch_invariant_result=same))
        return Verdict()

    def _difference(self, adapter: Adapter, runner: Runner) -> str | None:
        out = runner.outputs(gated=False, forward_only=True)["out"]
        for request in requests_to_try(self._case):
            own = out[_tokens(self._case.query_lengths, request)]
            other = _batch_of(self._case, self.inputs, request)
            elsewhere = _output(adapter, other)[: len(own)]
            if differing := int((own != elsewhere).sum()):
                where = "alone" if other.case.batch == 1 else f"among {_COPIES} like it"
                distance = float((own - elsewhere).float().norm() / own.float().norm())
                return (
                    f"{differing:,} of the {own.numel():,} output values of request {request} "
                    f"differ when that runs {where}, by {distance:.1e} of its norm"
                )
        return None


def requests_to_try(case: Case) -> list[int]:
    """The longest, whose keys are the likeliest to be split. If asked, a middle and a short one."""
    if case.kind.tiled or (case.batch == 1 and not case.batch_invariant):
        return []
    if case.mask_mod or case.score_mod:  # they may depend on the request's place in its batch
        return []
    sizes = list(zip(case.key_lengths, case.query_lengths, strict=True))
    by_size = sorted((size, request) for request, size in enumerate(sizes) if all(size))
    places = (-1, len(by_size) // 2, 0) if case.batch_invariant else (-1,)
    return list(dict.fromkeys(by_size[place][1] for place in places)) if by_size else []


def _batch_of(case: Case, inputs: Inputs, request: int) -> Workspace:
    copies = _COPIES if case.batch == 1 else 1
    queries, keys = case.query_lengths[request], case.key_lengths[request]
    other = replace(
        case,
        batch=copies,
        seed=case.seed + request if case.top_k else case.seed,  # which keeps its lists
        seq_len=queries,
        kv_len=keys,
        pack_len=case.pack_len and keys,
        lengths=(keys,) * copies if case.lengths else None,
        q_lengths=(queries,) * copies if case.q_lengths else None,
    )

    def own(x: Tensor, lengths: tuple[int, ...]) -> Tensor:
        return x[_tokens(lengths, request)].repeat(copies, 1, 1)

    k, v = (own(x, case.key_lengths) for x in (inputs.k, inputs.v))
    do = None if inputs.do is None else own(inputs.do, case.query_lengths)
    q = own(inputs.q, case.query_lengths)
    return Workspace(other, make_inputs(other, q, k, v, do, inputs.sinks))


def _output(adapter: Adapter, workspace: Workspace) -> Tensor:
    placement = Placement(workspace, adapter.accept(workspace.case))
    runner = Runner(workspace.case, adapter, placement)
    with runner.prepared.context():
        return runner.outputs(gated=False, forward_only=True)["out"]


def _tokens(lengths: tuple[int, ...], request: int) -> slice:
    return slice(*first_tokens(lengths)[request : request + 2].tolist())
