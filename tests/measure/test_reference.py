from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given

from attncore.cases.build import make_case
from attncore.measure.mask_probe import MaskProbe
from attncore.measure.reference import reference
from attncore.measure.sample import some_groups, some_rows
from attncore.measure.values import random_values
from tests.cases import brute

CPU = torch.device("cpu")


def by_hand(case, values):
    """One query and one head at a time."""
    q, k, v = (x.double().requires_grad_() for x in (values.q, values.k, values.v))
    mask, out = torch.from_numpy(brute.mask(case)), torch.zeros_like(q)
    for b, i in mask.any(-1).nonzero().tolist():
        for h in range(case.heads_q):
            keys, vals = (x[b, mask[b, i], h * case.heads_kv // case.heads_q] for x in (k, v))
            out[b, i, h] = (keys @ q[b, i, h] / case.head_dim**0.5).softmax(0) @ vals
    if values.do is None:
        return {"out": out.detach()}
    gradients = torch.autograd.grad(out, (q, k, v), values.do.double())
    return dict(zip(("out", "dq", "dk", "dv"), (out.detach(), *gradients), strict=True))


@pytest.mark.parametrize("chunk", [2**20, 40])
@given(brute.cases)
def test_the_reference_matches_brute_force_however_it_is_chunked(chunk, case):
    case = case if case.workload == "decode" else replace(case, phase="fwd_bwd")
    values = random_values(case, CPU, "normal")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("attncore.measure.reference._CHUNK", {"cpu": max(chunk, case.kv_len**2 // 3)})
        expected = reference(case, values, some_groups(case, CPU))
    truth = by_hand(case, values)
    assert expected.keys() == truth.keys()
    for name, e in expected.items():
        lengths, heads = (
            (case.kv_lengths, case.heads_kv)
            if name in ("dk", "dv")
            else (case.q_lengths, case.heads_q)
        )
        assert len(e.value) == sum(lengths) * heads
        torch.testing.assert_close(e.value, truth[name][e.request, e.slot, e.head])


@given(brute.cases)
def test_true_attention_passes_the_mask_probe(case):
    probe = MaskProbe(case, CPU)
    assert probe.judge(by_hand(case, probe.values())["out"].half()).problem is None


def test_a_sample_has_the_first_last_and_boundary_rows_of_every_request():
    case = make_case({"workload": "varlen", "lengths": [50_001, 3, 0], "heads": 8, "head_dim": 8})
    sample = some_rows(case, CPU, trial=0)
    long, short, empty = (set(rows) - {-1} for rows in sample.rows[::8].tolist())
    assert {0, 1, 127, 128, 49_919, 49_920, 50_000} <= long
    assert (short, empty) == ({0, 1, 2}, set())
    assert sample.coverage(case) == np.sum(sample.rows >= 0) / (50_004 * 8) < 0.01
