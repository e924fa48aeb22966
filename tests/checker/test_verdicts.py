"""Every honest kernel is ok; every planted bug is wrong, with a reason that says where."""

import json

import pytest

DTYPES = ["fp16", "bf16", "fp32"]
HONEST = [":upcast", ":in_float64", ":prescaled_q", ":keys_reversed", ":flash_like"]
SHAPES = {
    "one token": {"seq_len": 1},
    "two tokens": {"seq_len": 2, "causal": True, "heads": 1, "head_dim": 8},
    "causal gqa": {"seq_len": 129, "causal": True, "heads": [5, 1], "batch": 2},
    "blind rows": {"seq_len": 131, "kv_len": 61, "causal": True},
    "window of one": {"seq_len": 97, "window": 1},
    "few queries": {"seq_len": 3, "kv_len": 5000, "heads": 1, "head_dim": 128},
    "ragged": {"workload": "varlen", "lengths": [65, 0, 1, 130], "packed_qkv": True},
    "scale of one": {"seq_len": 200, "scale": 1, "causal": True},
    "small scale": {"seq_len": 200, "scale": 0.002},
    "outliers": {"seq_len": 300, "inputs": "outliers", "causal": True},
    "extreme": {"seq_len": 200, "inputs": "extreme", "causal": True},
}
SMALLER = {"causal gqa": {"seq_len": 67}, "few queries": {"kv_len": 1000}}


def verdicts(rows):
    return [(row["status"], row["reason"]) for row in rows]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", SHAPES)
def test_honest_kernels_are_ok(measure, shape, dtype):
    names = HONEST + [":in_own_dtype"] * (shape not in ("extreme", "outliers"))
    rows = measure(*names, phase="fwd_bwd", dtype=dtype, **SHAPES[shape])
    assert verdicts(rows) == [("ok", None)] * len(names)
    for row in rows:
        assert all(
            row[f"{x}_rel_error"] <= row[f"{x}_rel_bound"] for x in ("out", "dq", "dk", "dv")
        )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("softcap", [0.5, 5, 50])
@pytest.mark.parametrize("shape", ["two tokens", "causal gqa", "few queries"])
def test_honest_softcaps_are_ok(measure, shape, softcap, dtype):
    names = [":softcap_upcast", ":softcap_in_own_dtype", "naive"]
    names += [] if dtype == "fp32" else [":softcap_fast_tanh"]
    sizes = SHAPES[shape] | SMALLER.get(shape, {})
    rows = measure(*names, phase="fwd_bwd", dtype=dtype, softcap=softcap, **sizes)
    assert verdicts(rows) == [("ok", None)] * len(names)


def test_adding_up_a_group_of_heads_in_16_bits_is_honest(measure):
    """PyTorch's flash kernel does so on a CPU."""
    sizes = {"seq_len": 33, "heads": [7, 1], "head_dim": 128}
    rows = measure("sdpa-flash", phase="bwd", dtype="bf16", inputs="extreme", seed=54, **sizes)
    assert verdicts(rows) == [("ok", None)]


def test_an_unrelated_output_is_not_said_to_be_off_by_a_factor(measure):
    (row,) = measure(":first_request_only", seq_len=50, batch=20)
    assert row["reason"].startswith("the output is off by")


def test_in_bf16_only_scores_near_the_cap_show_that_it_is_ignored(measure):
    (row,) = measure(":softcap_ignored", dtype="bf16", seq_len=300, softcap=50)
    assert row["reason"].startswith("with scores near the softcap, the output is ")


def test_summing_key_by_key_is_honest_though_less_accurate(measure):
    rows = measure(":upcast", ":key_by_key", dtype="fp32", seq_len=4, kv_len=3000, heads=1)
    assert verdicts(rows) == [("ok", None)] * 2
    assert rows[1]["rel_error"] > 2 * rows[0]["rel_error"]


SMALL = {"seq_len": 300}
CAUSAL = {"seq_len": 300, "causal": True}
LONG_KEYS = {"seq_len": 8, "kv_len": 8200}
BACKWARD = {"seq_len": 300, "phase": "bwd"}
DROPOUT = {"seq_len": 200, "dropout": 0.1}
CAPPED = {"seq_len": 300, "softcap": 50}
BUGS = {
    "causal_one_too_many": (CAUSAL, "rows 0 to"),
    "causal_top_left": ({"seq_len": 60, "kv_len": 61, "causal": True}, "row"),
    "window_one_too_wide": ({"seq_len": 8, "kv_len": 8200, "window": 8000}, "row"),
    "one_padded_key": ({"workload": "varlen", "lengths": [300, 299]}, "request 1"),
    "last_key_dropped": (LONG_KEYS, "row"),
    "first_key_dropped": (LONG_KEYS | {"inputs": "extreme"}, "row"),
    "late_diagonal_dropped": ({"seq_len": 1100, "causal": True}, " to 109"),
    "zero_keys_unmasked": (LONG_KEYS, "row"),
    "blind_rows_average": ({"seq_len": 40, "kv_len": 30, "causal": True}, "rows 0 to 9"),
    "heads_interleaved": (SMALL | {"heads": [4, 2]}, "heads 1, 2"),
    "first_request_only": (SMALL | {"batch": 2}, "request 1"),
    "scale_off_a_percent": (SMALL, "softmax scale is about 1.0"),
    "default_scale": (SMALL | {"scale": 0.12}, "softmax scale is about 1.04"),
    "scale_of_log2": (SMALL, "softmax scale"),
    "softcap_ignored": (CAPPED, ""),
    "softcap_clamps": (CAPPED, ""),
    "softcap_fixed_at_30": (CAPPED, ""),
    "softcap_in_base_2": (CAPPED, ""),
    "softcap_before_scale": (CAPPED, ""),
    "softcap_only_above": (CAPPED, ""),
    "softcap_overflows": (CAPPED, "with scores far past the softcap, the output holds NaN"),
    "softcap_without_derivative": (CAPPED | {"phase": "bwd"}, "dQ"),
    "output_off_a_percent": (SMALL, "output is about 0.9"),
    "last_channel_ignored": (SMALL, "row"),
    "weights_in_fp8": (SMALL, "row"),
    "no_max_subtracted": (SMALL, "NaN"),
    "last_row_of_one_head": ({"seq_len": 1500}, "row 1499, head 1"),
    "one_row_zero": ({"seq_len": 1500}, "row 777, head 1"),
    "one_nan": ({"seq_len": 1500}, "row 333, head 0"),
    "wrong_dtype": (SMALL, "dtype torch.float64"),
    "wrong_shape": (SMALL, "shape [1, 2, 300, 64], not [1, 300, 2, 64]"),
    "returns_nothing": (SMALL, "missing"),
    "tail_unwritten": (SMALL, "rows 297, 298, 299"),
    "out_written_once": (SMALL, "unwritten"),
    "replays_its_first_output": (SMALL, "on fresh inputs"),
    "scales_q_in_place": (SMALL, "changes its inputs"),
    "swaps_two_keys_in_place": (SMALL, "changes its inputs"),
    "dq_off_a_percent": (BACKWARD, "dQ is about 1.01"),
    "dq_last_row_zero": (BACKWARD, "dQ"),
    "dk_unscaled": (BACKWARD, "dK is about 8"),
    "dk_last_key_zero": (BACKWARD | {"causal": True}, "key 299"),
    "dv_heads_swapped": (BACKWARD, "dV"),
    "dv_one_middle_head": ({"seq_len": 200, "heads": 8, "phase": "bwd"}, "KV head 3"),
    "dk_missing": (BACKWARD, "dK is missing"),
    "dropout_ignored": (DROPOUT, "not applied"),
    "dropout_at_half_rate": (DROPOUT, "dropout"),
    "dropout_unscaled": (DROPOUT, "not scaled"),
    "dropout_too_often": (DROPOUT, "drops 0.1"),
    "dropout_differs_backwards": (DROPOUT | {"phase": "bwd"}, "dropout mask"),
}


@pytest.mark.parametrize("dtype", ["bf16", "fp32"])
@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_wrong_and_spares_its_neighbour(measure, bug, dtype, request):
    if bug == "dv_one_middle_head":  # which the first sample must leave out
        request.getfixturevalue("few_rows_sampled")
    fields, words = BUGS[bug]
    honest = ":honest_dropout" if "dropout" in fields else ":upcast"
    honest = ":softcap_upcast" if "softcap" in fields else honest
    planted, neighbour = measure(f":{bug}", honest, dtype=dtype, **fields)
    assert planted["status"] == "wrong", planted
    assert words in planted["reason"]
    assert verdicts([neighbour]) == [("ok", None)]


def test_tf32_is_named(measure):
    (row,) = measure(":tf32", dtype="fp32", seq_len=1024)
    assert row["status"] == "wrong"
    assert "TF32" in row["reason"]


def test_a_kernel_that_goes_stale_while_it_is_timed_is_wrong(measure):
    (row,) = measure(":goes_stale_when_timed", timed=True, seq_len=64)
    assert row["status"] == "wrong"
    assert "on fresh inputs" in row["reason"]


def test_the_error_map_points_at_the_bug(measure):
    (row,) = measure(":one_row_zero", seq_len=1024)
    found = json.loads(row["error_map"])
    cells = [(h, s) for h, line in enumerate(found["ratio"]) for s, x in enumerate(line) if x > 1]
    assert (found["tensor"], cells) == ("out", [(1, 777 // found["slot_step"])])


def test_the_difference_from_the_baseline_is_shown_but_decides_nothing(measure):
    wrong, right = measure(":scale_of_log2", ":upcast", seq_len=64)
    assert (wrong["max_abs_diff"], right["status"]) == (0, "ok")
    assert right["max_abs_diff"] > 0.05


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda:0"], indirect=True)
@pytest.mark.parametrize("bug", [":never_joins", ":never_waits"])
def test_work_on_another_stream_is_wrong(measure, bug):
    planted, honest = measure(bug, ":forks_and_joins", seq_len=1024, timed=True)
    assert planted["status"] == "wrong"
    assert "another stream" in planted["reason"]
    assert verdicts([honest]) == [("ok", None)]
