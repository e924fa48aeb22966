import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings

from attncore.cases.build import make_case
from attncore.checker.inputs import random_inputs
from attncore.checker.probes.mask import MaskProbe
from attncore.checker.reference import reference
from attncore.checker.sample import some_groups, some_rows
from attncore.checker.screen import Screen
from attncore.checker.visibility import visibility_of
from attncore.paths import APP_ROOT
from tests.cases import brute

CPU = torch.device("cpu")


def by_hand(case, inputs):
    """One query and one head at a time."""
    q, k, v = (x.double().requires_grad_() for x in (inputs.q, inputs.k, inputs.v))
    sinks = (inputs.sinks if case.sinks else torch.zeros(case.heads_q)).double().requires_grad_()
    keys_of, values_of = k.split(case.key_lengths), v.split(case.key_lengths)
    out = q.new_zeros(len(q), case.heads_q, v.shape[-1])
    lse = torch.zeros_like(out[..., :1])
    for h in range(case.heads_q):
        mask = torch.from_numpy(brute.mask(case, h))
        for b, i in mask.any(-1).nonzero().tolist():
            token, seen = sum(case.query_lengths[:b]) + i, mask[b, i, : case.key_lengths[b]]
            keys, values = (x[b][seen, h // case.group] for x in (keys_of, values_of))
            scores = keys @ q[token, h] * (case.scale or case.head_dim**-0.5)
            if case.softcap:
                scores = case.softcap * torch.tanh(scores / case.softcap)
            total = scores.exp().sum() + (sinks[h].exp() if case.sinks else 0)
            out[token, h], lse[token, h] = scores.exp() / total @ values, total.detach().log()
    out = out + 0 * sum(x.sum() for x in (q, k, v, sinks))  # so that every gradient exists
    if inputs.do is None:
        return {"out": out.detach(), "lse": lse}
    dq, dk, dv, dsinks = torch.autograd.grad(out, (q, k, v, sinks), inputs.do.double())
    found = {"out": out.detach(), "lse": lse, "dq": dq, "dk": dk, "dv": dv}
    return found | ({"dsinks": dsinks[None, :, None]} if case.sinks else {})


@pytest.mark.parametrize("chunk", [2**20, 40])
@settings(max_examples=50)
@given(brute.cases)
def test_the_reference_matches_brute_force_however_it_is_chunked(chunk, case):
    case = case if case.kind.paged else replace(case, phase="fwd_bwd")
    values = random_inputs(case, CPU, "normal")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("attncore.checker.reference._CHUNK", {"cpu": max(chunk, case.kv_len**2 // 3)})
        expected = reference(case, values, some_groups(case, CPU))
    truth = by_hand(case, values)
    assert expected.keys() == truth.keys()
    for name, e in expected.items():
        lengths, heads = (
            (case.key_lengths, case.heads_kv)
            if name in ("dk", "dv")
            else (case.query_lengths, case.heads_q)
        )
        queried = [n for n, rows in zip(lengths, case.query_lengths, strict=True) if rows]
        assert len(e.value) == (1 if name == "dsinks" else sum(queried)) * heads
        torch.testing.assert_close(e.value, truth[name][e.token, e.head])


@pytest.mark.parametrize("scores", [2**21, 30])
@given(brute.cases)
def test_the_screen_suspects_only_the_row_that_is_wrong_however_it_is_chunked(scores, case):
    case = replace(case, dtype="bf16")
    values = random_inputs(case, CPU, "normal")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("attncore.checker.screen._SCORES", {"cpu": scores})
        screen = Screen(case, values)
    out = by_hand(case, replace(values, do=None))["out"]
    out[-1, 0] += 0.1
    assert (screen.suspicion(out) > 1).nonzero().tolist() == [[len(out) - 1, 0]]


@given(brute.cases)
def test_true_attention_passes_the_mask_probe(case):
    probe = MaskProbe(visibility_of(case, CPU))
    assert probe.judge({"out": by_hand(case, probe.inputs())["out"].half()}).problem is None


def test_a_sample_has_the_first_last_and_boundary_rows_of_every_request():
    case = make_case({"workload": "varlen", "lengths": [50_001, 3, 0], "heads": 8, "head_dim": 8})
    sample = some_rows(case, CPU, draw=0)
    rows = {g: set(r) - {-1} for p in sample.parts for g, r in zip(p.groups, p.rows, strict=True)}
    assert {0, 1, 127, 128, 49_919, 49_920, 50_000} <= rows[0]
    assert (rows[8], rows[16]) == ({0, 1, 2}, set())
    assert sample.coverage(case) == sum(map(len, rows.values())) / (50_004 * 8) < 0.01


def test_the_checker_works_alone():
    script = """
import sys, torch
from attncore.backends.user.kernel import UserKernel
from attncore.cases.build import make_case
from attncore.checker.checks import check_kernel
from tests.checker import simple_kernels as kernels

case = make_case({"seq_len": 70, "heads": 2, "head_dim": 16, "causal": True, "phase": "bwd"})
for kernel in (kernels.upcast, kernels.causal_one_too_many):
    print(check_kernel(case, UserKernel(kernel, "kernel", ""), torch.device("cpu")).problem)
print(*{name.split(".")[1] for name in sys.modules if name.startswith("attncore.")})
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=APP_ROOT, text=True)
    honest, planted, parts = printed.splitlines()
    assert honest == "None" and "the output is off" in planted
    assert "checker" in parts and not {"measure", "jobs", "store"} & set(parts.split())
