"""What servers do around their kernels, as far as it needs no library."""

import torch

from attncore.backends.layout import Layout
from attncore.backends.libraries.serving import as_token_pages
from attncore.cases.build import make_case
from attncore.checker.checks import case_inputs
from attncore.checker.inputs import perturbed
from attncore.checker.placement import Placement, Workspace
from attncore.report.snippets import snippet
from tests.backends.matrix import CASES


def placed(name, layout):
    case = make_case(CASES[name])
    workspace = Workspace(case, case_inputs(case, torch.device("cpu"), None, None))
    return workspace, Placement(workspace, layout).tensors(case)


def test_the_fp8_query_follows_fresh_inputs_at_the_same_address():
    workspace, tensors = placed("fp8 mixed", Layout("packed", fp8_query=True))
    before = tensors.q_fp8.float()
    workspace.load(perturbed(workspace.case, workspace.inputs, 1))
    assert not torch.equal(tensors.q_fp8.float(), before)
    assert torch.equal(tensors.q_fp8.float(), tensors.q.to(torch.float8_e4m3fn).float())


def test_a_snippet_rounds_q_before_the_call():
    code = snippet("vllm-flash:version=4", make_case(CASES["fp8 decode"]), 9)
    compile(code, "snippet", "exec")
    assert "\nq_fp8 = q.to(torch.float8_e4m3fn)\n" in code and "    version='4',\n" in code


def test_token_pages_are_views_that_hold_the_same_keys():
    _, tensors = placed("mla", Layout("packed"))
    *caches, slots = as_token_pages(tensors.k, tensors.v, tensors.page_table)
    for view, cache in zip(caches, (tensors.k, tensors.v), strict=True):
        assert (view.data_ptr(), view.shape[1]) == (cache.data_ptr(), 1)
        assert torch.equal(view[slots].flatten(1, 2), cache[tensors.page_table].flatten(1, 2))
