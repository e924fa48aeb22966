"""A log-sum-exp that a kernel returns is checked like its output."""

from pathlib import Path

import pytest

FILE = Path(__file__).with_name("lse_kernels.py")
CASES = {
    "causal": {"seq_len": 130, "batch": 2, "causal": True, "phase": "fwd_bwd"},
    "rows that see no key": {"seq_len": 70, "kv_len": 30, "causal": True},
    "sinks": {"seq_len": 70, "causal": True, "sinks": True, "phase": "bwd"},
    "extreme": {"seq_len": 70, "inputs": "extreme"},
    "outliers": {"seq_len": 300, "inputs": "outliers"},
    "few queries": {"seq_len": 2, "kv_len": 9000, "heads": 1},
}
OTHER_LAYOUTS = {
    "padded": {"workload": "varlen", "lengths": [65, 0, 1, 130], "softcap": 30},
    "paged": {"workload": "paged", "requests": "q40s300_2q1s200_q3s17", "heads": [4, 2]},
    "an empty request": {"workload": "decode", "lengths": [40, 0], "kv_dtype": "fp8"},
}


@pytest.mark.parametrize("dtype", ["fp16", "bf16", "fp32"])
@pytest.mark.parametrize("name", CASES)
def test_an_honest_one_is_ok_and_has_its_error(measure, name, dtype):
    kernels = ("honest", "with_q_prescaled", "declared_in_base_2", "into_a_buffer")
    rows = measure(*(f"{FILE}:{kernel}" for kernel in kernels), dtype=dtype, **CASES[name])
    assert [(row["status"], row["reason"]) for row in rows] == [("ok", None)] * len(kernels)
    assert all(row["lse_rel_error"] <= row["lse_rel_bound"] for row in rows)


@pytest.mark.parametrize("name", OTHER_LAYOUTS)
def test_a_library_returns_it_when_it_is_asked(measure, name):
    asked, plain = measure("naive:lse=true", "naive", dtype="bf16", **OTHER_LAYOUTS[name])
    assert (asked["status"], plain["status"]) == ("ok", "ok"), asked["reason"]
    assert asked["lse_rel_error"] > 0 and plain.get("lse_rel_error") is None


def test_it_is_timed_with_the_output_and_may_be_none(measure):
    rows = measure(f"{FILE}:honest", f"{FILE}:with_none", seq_len=64, timed=True)
    assert all(row["status"] == "ok" and row["device_us"] for row in rows)


@pytest.mark.parametrize(
    ("bug", "fields", "words"),
    [
        ("in_base_2", {}, "would be right in base 2: set the function's attribute lse_base = 2"),
        ("wrongly_declared_in_base_2", {}, "would be right in base e"),
        ("without_the_maximum", {}, "the log-sum-exp is"),
        ("without_the_sink", {"seq_len": 4, "kv_len": 5000, "sinks": True}, "near the sinks"),
        ("without_the_last_block", {"seq_len": 1000}, "the log-sum-exp"),
        ("tokens_first", {}, "its log-sum-exp has shape [1, 300, 2], not [1, 2, 300]"),
        ("in_16_bits", {}, "its log-sum-exp has dtype torch.bfloat16"),
        ("one_row_off", {"seq_len": 600}, "row 277, head 1 (1 of 1,200 checked)"),
    ],
)
@pytest.mark.usefixtures("few_rows_sampled")
def test_a_fault_in_it_alone_is_wrong(measure, bug, fields, words):
    (row,) = measure(f"{FILE}:{bug}", dtype="bf16", **{"seq_len": 300} | fields)
    assert row["status"] == "wrong" and words in row["reason"]
