"""Batch invariance: a request's output has the same bits, whatever the rest of its batch is."""

from dataclasses import replace

import torch
from torch import Tensor

from attncore.backends.load import Adapter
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
        copies = _COPIES if case.batch == 1 else 1
        self._others = {
            request: _batch_of(self._case, self.inputs, request, copies)
            for request in requests_to_try(case)
        }

    def run(self, adapter: Adapter, runner: Runner) -> Verdict:
        """Its inputs must be loaded, and the context of the runner, which has no dropout, entered.

        A case that does not ask for invariance only records what was seen, if anything was.
        """
        out = runner.outputs(gated=False, forward_only=True)["out"]
        for request, workspace in self._others.items():
            own = out[_tokens(self._case.query_lengths, request)]
            try:
                elsewhere = _output(adapter, workspace)[: len(own)]
            except Exception:
                if self._case.batch_invariant:
                    raise
                return Verdict()  # a kernel need not run any other shape than its case's
            if differing := int((own != elsewhere).sum()):
                where = "alone" if workspace.case.batch == 1 else f"among {_COPIES} like it"
                problem = (
                    f"it is not batch invariant: {differing:,} of the {own.numel():,} output "
                    f"values of request {request} differ when that runs {where}"
                )
                seen = Accuracy(batch_invariant_result=False)
                return Verdict(problem if self._case.batch_invariant else None, seen)
        return Verdict(None, Accuracy(batch_invariant_result=True))


def requests_to_try(case: Case) -> list[int]:
    """The longest, whose keys are the likeliest to be split. If asked, a middle and a short one."""
    if case.kind.tiled or (case.batch == 1 and not case.batch_invariant):
        return []
    sizes = list(zip(case.key_lengths, case.query_lengths, strict=True))
    by_size = sorted((size, request) for request, size in enumerate(sizes) if all(size))
    places = (-1, len(by_size) // 2, 0) if case.batch_invariant else (-1,)
    return list(dict.fromkeys(by_size[place][1] for place in places)) if by_size else []


def _batch_of(case: Case, inputs: Inputs, request: int, copies: int) -> Workspace:
    queries, keys = case.query_lengths[request], case.key_lengths[request]
    other = replace(
        case,
        batch=copies,
        seq_len=queries,
        kv_len=keys,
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
    workspace.restore()  # the kernel before this one may have written to it
    placement = Placement(workspace, adapter.accept(workspace.case))
    runner = Runner(workspace.case, adapter, placement)
    with runner.prepared.context():
        return runner.outputs(gated=False, forward_only=True)["out"]


def _tokens(lengths: tuple[int, ...], request: int) -> slice:
    return slice(*first_tokens(lengths)[request : request + 2].tolist())
