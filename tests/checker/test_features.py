"""For each feature, honest kernels pass, and one that ignores it or errs subtly is wrong."""

from pathlib import Path

import pytest

from attncore.backends.footprint import needed_bytes
from attncore.backends.layout import Layout
from attncore.cases.build import make_case

FILE = Path(__file__).with_name("feature_kernels.py")
MIXED = {"workload": "paged", "requests": "q40s300_2q1s200_q3s17", "heads": [4, 2]}
DECODE = {"workload": "decode", "batch": 5, "median_len": 300, "heads": [4, 2]}
LONG = {"workload": "decode", "kv_len": 20_000, "heads": [4, 1]}
CROSS = {"workload": "varlen", "q_lengths": [7, 0, 130], "lengths": [90, 5, 140]}
MLA = DECODE | {"mla": True, "heads": [4, 1], "head_dim": 40, "head_dim_v": 32}
LONG_MLA = LONG | {"mla": True, "head_dim": 72, "head_dim_v": 64}
VIDEO = {"workload": "video", "canvas": [1, 6, 9], "tile": [1, 2, 2], "heads": [4, 2]}
WINDOWS = VIDEO | {"canvas": [1, 6, 8], "head_windows": [[1, 3, 1], [1, 1, 3]]}
FULL_WINDOWS = {"requests": "q40s300", "heads": [16, 2], "head_dim": 64, "window": 128}
TWO_SIDED = {"seq_len": 300, "window": 65, "causal": False}
FP8, SINKS, BOTH = {"kv_dtype": "fp8"}, {"sinks": True}, {"phase": "fwd_bwd"}

HONEST = {
    "mixed": MIXED,
    "skewed": DECODE,
    "cross": CROSS | BOTH,
    "cross causal": CROSS | BOTH | {"causal": True, "q_lengths": [100, 0, 130]},
    "fp8": MIXED | FP8,
    "v head size": {"seq_len": 70, "head_dim_v": 32, "packed_qkv": True} | BOTH,
    "mla": MLA,
    "mla in fp8": MLA | FP8,
    "sinks": {"seq_len": 130, "causal": True} | SINKS | BOTH,
    "sinks on a long request": LONG | SINKS,
    "two-sided": TWO_SIDED | BOTH,
    "chunk": MIXED | {"chunk": 96},
    "chunk in training": {"seq_len": 130, "chunk": 50} | BOTH,
    "deterministic": {"seq_len": 70, "deterministic": True} | BOTH,
    "uneven tiles": VIDEO | {"tile_window": [1, 1, 3], "text_slots": 4} | BOTH,
    "head windows": WINDOWS | BOTH,
}
BUGS = [
    ("top_left", MIXED),
    ("newest_key_missing", MIXED),
    ("lengths_reversed", DECODE),
    ("keys_cut_like_queries", CROSS | {"lengths": [9, 1, 127]}),
    ("top_left", CROSS | {"causal": True}),
    ("k_scale_ignored", DECODE | FP8),
    ("v_scale_ignored", DECODE | FP8),
    ("scales_swapped", DECODE | FP8),
    ("scale_of_v", {"seq_len": 70, "head_dim": 48, "head_dim_v": 32}),
    ("scale_of_v", MLA),
    ("v_is_the_end_of_k", MLA),
    ("positions_ignored", MLA),
    ("sinks_ignored", LONG | SINKS),
    ("sinks_scaled", LONG | SINKS),
    ("sinks_reversed", LONG | SINKS),
    ("sink_in_every_split", LONG | SINKS),
    ("window_one_sided", TWO_SIDED),
    ("window_one_too_wide", TWO_SIDED),
    ("chunk_ignored", MIXED | {"chunk": 96}),
    ("chunk_as_window", MIXED | {"chunk": 96}),
    ("chunks_from_the_first_query", MIXED | {"chunk": 96}),
    ("racy", {"seq_len": 70, "deterministic": True}),
    ("tiles_all_whole", VIDEO | {"tile_window": [1, 1, 3]}),
    ("first_window_for_all", WINDOWS),
    ("windows_in_blocks", WINDOWS),
]
DENSE = {"seq_len": 400, "head_dim": 128}


@pytest.mark.parametrize("dtype", ["fp16", "bf16", "fp32"])
@pytest.mark.parametrize("name", HONEST)
def test_honest_kernels_are_ok(measure, name, dtype):
    rows = measure(f"{FILE}:honest", "naive", dtype=dtype, **HONEST[name])
    assert [(row["status"], row["reason"]) for row in rows] == [("ok", None)] * 2


@pytest.mark.parametrize(("bug", "fields"), BUGS, ids=[bug for bug, _ in BUGS])
def test_a_kernel_that_gets_a_feature_wrong_is_wrong(measure, bug, fields):
    planted, honest = measure(f"{FILE}:{bug}", f"{FILE}:honest", dtype="bf16", **fields)
    assert (planted["status"], honest["status"]) == ("wrong", "ok"), planted["detail"]


def test_results_that_vary_are_wrong_only_in_deterministic_mode(measure):
    [free], [bound] = (
        measure(f"{FILE}:racy", dtype="bf16", seq_len=70, deterministic=mode) for mode in (0, 1)
    )
    assert free["status"] == "ok"
    assert "it is not deterministic" in bound["reason"]


@pytest.mark.parametrize(
    ("name", "fields", "least_error"),
    [
        ("in_fp8", DENSE, 0.03),
        ("in_fp8", DENSE | {"causal": True, "inputs": "outliers"}, 0.02),
        ("in_fp8", LONG | SINKS, 0.03),
        ("with_q_cast_to_fp8", MIXED | FP8 | SINKS | FULL_WINDOWS, 0.01),
        ("in_int8", DENSE, 0.01),
        ("in_int8", DENSE | {"inputs": "outliers"}, 0.03),
        ("on_an_fp8_cache", MIXED | FP8, 0.02),
        ("on_an_fp8_cache", LONG | FP8, 0.02),
        ("on_an_fp8_cache", LONG_MLA | FP8, 0.02),
    ],
)
def test_a_declared_precision_is_approximate_with_its_error(measure, name, fields, least_error):
    row, exact = measure(f"{FILE}:{name}", f"{FILE}:honest", dtype="bf16", **fields)
    assert (row["status"], row["reason"], exact["status"]) == ("approximate", None, "ok")
    assert least_error < row["rel_error"] < row["out_rel_bound"]
    assert exact["out_rel_bound"] < row["out_rel_bound"]


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("undeclared_fp8", DENSE),
        ("fp8_declared_as_int8", DENSE),
        ("fp8_in_e5m2", DENSE),
        ("fp8_in_e5m2", LONG_MLA | FP8 | {"heads": [64, 1]}),
        ("on_an_fp8_cache_with_wrong_scale", LONG_MLA | FP8 | {"heads": [64, 1]}),
        ("fp8_with_wrong_scale", DENSE),
        ("fp8_with_wide_window", DENSE | {"window": 300}),
        ("fp8_without_sinks", LONG | SINKS),
        ("int8_with_one_bad_row", DENSE),
    ],
)
def test_an_approximate_kernel_with_a_bug_stays_wrong(measure, name, fields):
    (row,) = measure(f"{FILE}:{name}", dtype="bf16", **fields)
    assert row["status"] == "wrong", row["detail"]


def test_an_fp8_kernel_whose_accumulator_is_too_short_is_wrong(measure):
    names = (f"{FILE}:fp8_summed_in_{accumulator}" for accumulator in ("bf16", "fp32"))
    short, honest = measure(*names, dtype="bf16", **LONG | FP8 | {"kv_len": 2**18, "head_dim": 16})
    assert short["rel_error"] < short["out_rel_bound"]  # on random scores it passes
    assert (short["status"], honest["status"]) == ("wrong", "approximate")
    assert short["reason"].startswith("with equal scores")


def test_an_accumulator_that_fails_only_on_values_of_one_sign_is_named(measure):
    step = {"workload": "paged", "requests": "q2s65536", "heads": [4, 1], "head_dim": 16}
    (row,) = measure(f"{FILE}:fp8_summed_to_14_bits", dtype="bf16", **step | FP8)
    assert row["status"] == "wrong" and "an accumulator that is too short" in row["reason"]


@pytest.mark.parametrize("seq_len", [40, 260])  # all rows are in the sample, or only some
@pytest.mark.usefixtures("few_rows_sampled")
def test_the_gradient_of_the_sinks_is_checked(measure, seq_len):
    reasons = {
        "sinks_without_gradient": "dSinks is missing",
        "sinks_gradient_in_base_2": "dSinks is about 0.69",
        "sinks_gradient_of_one_head_off": ": head 2 (1 of 4 checked)",
    }
    fields = {"batch": 2, "seq_len": seq_len, "heads": [4, 2], "causal": True, "phase": "bwd"}
    names = (f"{FILE}:{name}" for name in ("honest", *reasons))
    honest, *planted = measure(*names, dtype="bf16", **fields | SINKS)
    assert honest["status"] == "ok"
    assert 0 < honest["dsinks_rel_error"] < honest["dsinks_rel_bound"]
    for row, words in zip(planted, reasons.values(), strict=True):
        assert row["status"] == "wrong" and words in row["reason"]


def test_memory_follows_the_real_tokens():
    documents = {"workload": "varlen", "lengths": [20_000, *[200] * 64], "causal": True}
    case = make_case(documents | {"heads": [32, 8], "head_dim": 128})
    assert Layout("packed").placed_bytes(case) == 32_800 * 80 * 128 * 2
    assert needed_bytes(case, Layout("packed")) == 3 * Layout("packed").placed_bytes(case)
    assert needed_bytes(case, Layout("bshd")) > 26e9  # only a backend that pads is charged for it
    requests = {"workload": "decode", "lengths": [100_000, *[500] * 63]}
    pages, _ = Layout("packed").key_slots(make_case(requests | {"heads": 1, "head_dim": 8}))
    assert pages == 6250 + 63 * 32 + 1


def test_a_long_document_among_short_ones_is_measured_without_padding(measure):
    lengths = [2000, *[3] * 1000]
    (row,) = measure(f"{FILE}:honest", workload="varlen", lengths=lengths, heads=1, head_dim=8)
    assert (row["status"], row["input_bytes"]) == ("ok", 3 * 5000 * 8 * 2)
