"""Attention over listed keys, or blocks of keys."""

from pathlib import Path

import pytest

FILE = Path(__file__).with_name("mask_kernels.py")
DECODE = {"workload": "decode", "lengths": [4000, 5, 0, 2100], "top_k": 2048, "dtype": "bf16"}
STEP = {"workload": "paged", "requests": "q70s300_2q1s200_q3s20", "heads": [4, 2], "top_k": 64}
BLOCKS = STEP | {"top_k": 5, "top_k_block": 32}
MLA = {"mla": True, "head_dim": 72, "head_dim_v": 64, "heads": [4, 1]}


@pytest.mark.parametrize("fields", [DECODE, STEP, BLOCKS, STEP | MLA, DECODE | {"top_k": 1}])
def test_honest_kernels_pass(measure, fields):
    rows = measure("naive", "naive:lse=true", "sdpa", f"{FILE}:top_k", **fields)
    assert [row["status"] for row in rows] == ["ok"] * 4, [row["reason"] for row in rows]


def test_it_goes_with_the_other_features(measure):
    features = {"sinks": True, "softcap": 30, "kv_dtype": "fp8", "batch_invariant": True}
    (row,) = measure("naive", **BLOCKS, **features)
    assert (row["status"], row["batch_invariant_result"]) == ("ok", True), row["reason"]


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("drops_one_entry", DECODE | {"lengths": [40_000], "top_k": 8192}),
        ("drops_one_entry", STEP | MLA),
        ("reads_padding_as_a_key", STEP),
        ("shares_the_first_list", DECODE | {"lengths": [3000, 3000]}),
        ("not_causal_in_its_block", BLOCKS),
        ("sorts_the_lists_in_place", STEP),
    ],
)
def test_a_fault_is_found(measure, name, fields):
    faulty, honest = measure(f"{FILE}:{name}", f"{FILE}:top_k", **fields)
    assert (faulty["status"], honest["status"]) == ("wrong", "ok")


def test_a_kernel_gets_lists_only_if_it_names_them(measure):
    forms = Path(__file__).parents[1] / "backends" / "forms.py"
    (row,) = measure(f"{forms}:paged", **DECODE)
    assert (row["status"], row["reason"]) == ("unsupported", "the function takes no `indices`")
    (row,) = measure(f"{FILE}:top_k", workload="decode", kv_len=50)
    assert row["status"] == "unsupported"
