"""A request's bits must not change with its batch, where a case asks for that."""

from pathlib import Path

import pytest

import attncore
from tests.checker import invariance_kernels

FILE = Path(__file__).with_name("invariance_kernels.py")
KERNELS = [f"{FILE}:{name}" for name in ("fixed_splits", "with_a_mode", "ignores_its_mode")]
DECODE = {"workload": "decode", "lengths": [500, 40, 300], "dtype": "fp32", "heads": 2}


def outcomes(rows):
    return [(row["status"], row["batch_invariant_result"]) for row in rows]


@pytest.mark.parametrize("lengths", [[500, 40, 300], [500]])
def test_a_kernel_that_ignores_its_invariant_mode_is_wrong(measure, lengths):
    rows = measure(*KERNELS, **DECODE | {"lengths": lengths}, batch_invariant=True)
    assert outcomes(rows) == [("ok", True), ("ok", True), ("wrong", False)]
    assert "not batch invariant" in rows[2]["reason"] and "of request 0 " in rows[2]["reason"]


def test_a_case_that_does_not_ask_records_what_was_seen(measure):
    rows = measure(*KERNELS, f"{FILE}:only_three_requests", **DECODE)
    assert outcomes(rows) == [("ok", True), ("ok", False), ("ok", False), ("ok", None)]


def test_bits_that_change_in_the_same_batch_are_not_blamed_on_another(measure):
    [free], [asked] = (
        measure(f"{FILE}:in_any_order", **DECODE, batch_invariant=mode) for mode in (False, True)
    )
    assert outcomes([free, asked]) == [("ok", None), ("wrong", False)]
    assert "from call to call" in asked["reason"]


def test_a_backend_with_no_such_mode_is_refused(measure):
    rows = measure("sdpa", f"{FILE}:only_three_requests", **DECODE, batch_invariant=True)
    assert [row["status"] for row in rows] == ["unsupported"] * 2


@pytest.mark.parametrize(
    "fields",
    [
        {"workload": "varlen", "lengths": [65, 0, 1, 130], "causal": True, "phase": "bwd"},
        {"workload": "varlen", "q_lengths": [7, 3, 130], "lengths": [90, 5, 40], "causal": True},
        {"workload": "paged", "requests": "q40s300_2q1s200", "kv_dtype": "fp8", "sinks": True},
        {"seq_len": 70, "batch": 3, "dropout": 0.1, "packed_qkv": True},
    ],
)
def test_naive_has_an_invariant_mode(measure, fields):
    rows = measure("naive", "naive:lse=true", dtype="fp32", batch_invariant=True, **fields)
    assert outcomes(rows) == [("ok", True)] * 2, rows[0]["reason"]


def test_it_is_checked_from_python_too(tmp_path):
    suite = tmp_path / "invariant.toml"
    lines = ['workload = "decode"', "lengths = [500, 40]", "heads = 2", "head_dim = 64"]
    suite.write_text("\n".join(["[[sweep]]", *lines, 'dtype = "fp32"', "batch_invariant = true"]))
    rows = attncore.check(invariance_kernels.with_a_mode, suite, device="cpu")
    assert rows["batch_invariant_result"].tolist() == [True]
    with pytest.raises(AssertionError, match="not batch invariant"):
        attncore.check(invariance_kernels.ignores_its_mode, suite, device="cpu")
