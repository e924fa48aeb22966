"""What servers do around their kernels, as far as it needs no library."""

import pytest
import torch

from attncore.backends.choice import choose_backend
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


VLLM_STRIDES = (16 * 2 * 128, 2 * 128, 128, 1)  # of pages of 16, with two KV heads of 64


@pytest.mark.parametrize(
    ("name", "is_joined"), [("fp8 sinks mixed", True), ("sinks mixed", False), ("mla", False)]
)
def test_our_kernels_get_vllms_layout_where_a_key_is_half_a_cache_line(name, is_joined):
    case = make_case(CASES[name])
    call = choose_backend("attncore").backend.call_for(case, 9)
    assert call.layout(case).joined_cache == ("as in vLLM's cache" in call.note) == is_joined


@pytest.mark.parametrize("lengths", [{}, {"requests": "2q1s32"}], ids=["uneven", "whole pages"])
def test_a_joined_cache_holds_what_the_usual_one_does_through_fresh_inputs(lengths):
    case = make_case(CASES["fp8 sinks mixed"] | lengths)
    workspace = Workspace(case, case_inputs(case, torch.device("cpu"), None, None))
    placements = [Placement(workspace, Layout("packed", joined_cache=x)) for x in (False, True)]
    apart, joined = (placement.tensors(case) for placement in placements)
    assert joined.k.stride() == joined.v.stride() == VLLM_STRIDES
    assert joined.v.data_ptr() == joined.k.data_ptr() + 64
    workspace.load(perturbed(case, workspace.inputs, 1))
    for pages, length in zip(apart.page_table, case.key_lengths, strict=True):
        for caches in ((apart.k, joined.k), (apart.v, joined.v)):
            assert torch.equal(*(x.float()[pages].flatten(0, 1)[:length] for x in caches))
    joined.v.view(torch.uint8)[0, 0, 0, 0] ^= 1
    assert [placement.unchanged() for placement in placements] == [True, False]


def test_a_snippet_has_the_joined_cache_that_was_timed():
    code, made = snippet("attncore", make_case(CASES["fp8 sinks mixed"]), 9), {}
    exec(code.replace('"cuda"', '"cpu"').partition("\nattend = ")[0], made)
    assert made["k"].stride() == made["v"].stride() == VLLM_STRIDES
    assert made["v"].data_ptr() == made["k"].data_ptr() + 64


def test_every_check_passes_on_a_joined_cache(measure, monkeypatch):
    joined = Layout("bhsd", joined_cache=True)
    monkeypatch.setattr("attncore.backends.capabilities.Call.layout", lambda call, case: joined)
    [row] = measure("naive", **CASES["fp8 sinks mixed"])
    assert row["status"] == "ok"
