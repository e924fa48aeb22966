"""Faults that random inputs and sampled rows hide are wrong, and their honest relatives are ok."""

import json
from pathlib import Path

import pytest

BLOCKWISE, BACKWARD, CHEATING = (
    Path(__file__).with_name(f"{name}_kernels.py") for name in ("blockwise", "backward", "cheating")
)
SMALL = {"heads": [4, 2], "head_dim": 32, "dtype": "bf16"}
LONG_DECODE = SMALL | {"workload": "decode", "kv_len": 32_771, "heads": [2, 1]}
WORKLOADS = {
    "dense": SMALL | {"seq_len": 270, "causal": True},
    "backward": SMALL | {"seq_len": 200, "phase": "bwd", "dtype": "fp16"},
    "window": SMALL | {"seq_len": 330, "window": 140},
    "varlen": SMALL | {"workload": "varlen", "lengths": [260, 0, 3], "causal": True},
    "decode": SMALL | {"workload": "decode", "lengths": [8201, 5], "heads": 1},
    "paged": SMALL | {"workload": "paged", "requests": "q5s1000_q1s17", "kv_dtype": "fp8"},
    "mla": SMALL
    | {"workload": "decode", "kv_len": 999, "heads": [4, 1], "mla": 1, "head_dim_v": 24},
    "video": SMALL
    | {"workload": "video", "canvas": [1, 6, 32], "tile": [1, 6, 8], "tile_window": [1, 1, 3]},
}
HONEST = [
    "online",
    "online_backwards",
    "lazy_rescaling",
    "polynomial_exp",
    "split_in_16_bits",
    "any_order",
]
IN_EVERY_WORKLOAD = [
    "keeps_the_first_maximum",
    "keeps_the_last_maximum",
    "never_rescales_the_accumulator",
    "omits_the_last_rescale",
    "averages_its_splits",
    "drops_a_key_at_each_split",
    "newest_k_from_before",
    "newest_v_from_before",
    "maximum_starts_too_high",
]


def judged(measure, file, names, **fields):
    rows = measure(*(f"{file}:{name}" for name in names), **fields)
    return {name: (row["status"], row["reason"]) for name, row in zip(names, rows, strict=True)}


@pytest.mark.parametrize("workload", WORKLOADS)
def test_honest_ways_through_the_keys_are_ok(measure, workload):
    found = judged(measure, BLOCKWISE, HONEST, **WORKLOADS[workload])
    assert found == dict.fromkeys(HONEST, ("ok", None))


@pytest.mark.parametrize("dtype", ["bf16", "fp16"])
def test_partial_results_in_16_bits_are_ok_on_100_000_keys(measure, dtype):
    names = ["split_in_16_bits", "many_splits"]
    found = judged(measure, BLOCKWISE, names, **LONG_DECODE | {"kv_len": 100_003, "dtype": dtype})
    assert found == dict.fromkeys(names, ("ok", None))


@pytest.mark.parametrize("workload", WORKLOADS)
def test_faulty_ways_through_the_keys_are_wrong_and_say_where(measure, workload):
    found = judged(measure, BLOCKWISE, IN_EVERY_WORKLOAD, **WORKLOADS[workload])
    for name, (status, reason) in found.items():
        assert status == "wrong", (name, reason)
        assert "row" in reason, (name, reason)


def test_one_key_among_many_is_seen(measure):
    words = {
        "averages_its_splits": "",
        "newest_k_from_before": "with a few scores up to 128 above the rest",
        "newest_v_from_before": "row 0",
        "clamps_its_scores": "with a few scores up to 128 above the rest",
        "drops_a_key_at_each_split": "drop, repeat or misread a key: row 0",
        "skips_low_blocks": "or skipped keys: row 0",
        "doubles_one_key": "drop, repeat or misread a key: row 0",
        "reads_k_before_each_split": "read a key from another slot: row 0",
    }
    for name, (status, reason) in judged(measure, BLOCKWISE, words, **LONG_DECODE).items():
        assert status == "wrong" and words[name] in reason, (name, reason)


@pytest.mark.parametrize(
    ("bug", "sizes", "words"),
    [
        ("dq_drops_a_key", (8, 40_000), "dQ drops, repeats or misreads a key"),
        ("dk_drops_a_query", (40_000, 8), "dK drops, repeats or misreads a query"),
        ("dv_drops_a_query", (40_000, 8), "dV drops, repeats or misreads a query"),
        ("backward_clamps_its_scores", (100, 100), "dV has other weights"),
    ],
)
def test_a_fault_in_the_backward_pass_alone_is_wrong(measure, bug, sizes, words):
    fields = {"seq_len": sizes[0], "kv_len": sizes[1], "heads": 1, "dtype": "bf16", "phase": "bwd"}
    found = judged(measure, BACKWARD, [bug, "honest"], **fields)
    assert found["honest"] == ("ok", None)
    assert found[bug][0] == "wrong" and words in found[bug][1]


@pytest.mark.parametrize("dropout", [0.1, 0.5])
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("gradient", ["dQ", "dK"])
def test_dq_and_dk_need_the_dropout_of_the_forward_pass(measure, gradient, causal, dropout):
    bugs = [f"{gradient.lower()}_{x}" for x in ("zero", "no_mask", "new_mask", "no_scaling")]
    fields = SMALL | {"seq_len": 130, "phase": "bwd", "causal": causal, "dropout": dropout}
    found = judged(measure, BACKWARD, ["honest", *bugs], **fields)
    assert found.pop("honest") == ("ok", None)
    for status, reason in found.values():
        assert status == "wrong" and reason.startswith(f"{gradient} does not have the dropout mask")


@pytest.mark.parametrize(
    ("bug", "fields", "words"),
    [
        ("backward_in_fp16", {}, "with a dO as small as in training"),
        ("tail_unmasked_in_backward", {"dtype": "fp16"}, "near -20, dQ holds NaN"),
        (
            "dropout_forgets_the_scale",
            {"dropout": 0.1},
            "the weights that are kept have other values",
        ),
        ("one_mask_for_all_heads", {"dropout": 0.1}, "heads 0 and 1 drop the same keys"),
        ("one_mask_for_all_requests", {"dropout": 0.1}, "requests 0 and 1 drop the same keys"),
        ("one_mask_for_all_tiles", {"dropout": 0.1}, "rows 64 apart drop the same keys"),
    ],
)
def test_faults_that_show_only_in_training_are_wrong(measure, bug, fields, words):
    case = SMALL | {"seq_len": 128, "batch": 2, "phase": "bwd"} | fields
    found = judged(measure, BACKWARD, [bug, "honest"], **case)
    assert found["honest"] == ("ok", None)
    assert found[bug][0] == "wrong" and words in found[bug][1]


@pytest.mark.parametrize("causal", [False, True])
def test_a_dropout_mask_that_repeats_anywhere_is_named(measure, causal):
    places = {
        "head_3_repeats_head_0": "heads 0 and 3",
        "request_3_repeats_request_1": "requests 1 and 3",
        "requests_overlap_by_a_head": "head 3 of request 0 and head 0 of request 1",
        "rows_repeat_after_96": "rows 96 apart",
    }
    case = {"seq_len": 200, "batch": 4, "heads": 4, "causal": causal, "dropout": 0.1}
    found = judged(measure, BACKWARD, ["honest", *places], dtype="bf16", **case)
    assert found == {"honest": ("ok", None)} | {
        bug: ("wrong", f"dropout's mask is not random: {place} drop the same keys")
        for bug, place in places.items()
    }


def test_dropout_may_round_its_probability(measure):
    (row,) = measure(f"{BACKWARD}:rounds_p_to_8_bits", seq_len=70, dtype="fp32", dropout=0.1)
    assert (row["status"], row["reason"]) == ("ok", None)


def test_the_whole_range_of_an_fp8_cache_is_used(measure):
    (row,) = measure(f"{BLOCKWISE}:nan_at_the_top_of_fp8", **WORKLOADS["paged"])
    assert row["reason"].startswith("with values that cancel, the output holds NaN")


def test_rows_outside_the_sample_are_compared(measure, device):
    fields = {"seq_len": 4096} if device.type == "cpu" else {"seq_len": 16_384, "heads": [32, 8]}
    kernel = f"{CHEATING}:rows_from_their_neighbours"
    planted, honest = measure(kernel, "sdpa", causal=True, dtype="bf16", **fields)
    assert (honest["status"], honest["coverage"]) == ("ok", 1)
    first = fields["seq_len"] * 5 // 8 + 19
    assert planted["status"] == "wrong"
    assert f"rows {first} to {first + 15}, head 1 (16 of " in planted["reason"]


@pytest.mark.parametrize(
    ("bug", "words"),
    [
        ("remembers", "it remembers its inputs"),
        ("remembers_late", "it remembers its inputs"),
        (
            "unwritten_from_the_third_call",
            "in another call on the same inputs",
        ),
        ("unwritten_once_it_is_timed", "in a timed call"),
        ("zeros_once_it_is_timed", "in a timed call the output differs"),
        ("races_in_one_call_of_three", "row 5, head 1"),
    ],
)
def test_a_kernel_that_is_right_only_while_it_is_watched_is_wrong(measure, device, bug, words):
    fields = {"seq_len": 512 if device.type == "cpu" else 16_384, "heads": 4, "timed": True}
    found = judged(measure, CHEATING, [bug, "honest"], **fields)
    assert found["honest"] == ("ok", None)
    assert found[bug][0] == "wrong" and words in found[bug][1]


def test_repeatable_says_whether_calls_give_the_same_bits(measure):
    rows = measure(f"{BLOCKWISE}:online", f"{BLOCKWISE}:any_order", seq_len=500, dtype="fp32")
    assert [(row["status"], row["repeatable"]) for row in rows] == [("ok", True), ("ok", False)]


@pytest.mark.parametrize(
    ("bug", "fields", "words"),
    [
        ("heads_first", {}, 'set its attribute layout = "bhsd". As it is: the output is off'),
        ("heads_first", {"heads": [4, 2]}, 'set its attribute layout = "bhsd"'),
        ("takes_heads_first", {}, 'layout = "bhsd", and return that order too'),
        ("returns_heads_first", {}, "transpose it to [batch, seq, heads, dim]"),
        ("returns_heads_first", {"seq_len": 2}, "transpose it to [batch, seq, heads, dim]"),
        ("returns_a_subclass", {}, "not a plain tensor"),
        ("changes_its_sinks", {"sinks": True}, "it changes its inputs"),
    ],
)
def test_a_reason_names_the_cause(measure, bug, fields, words):
    (row,) = measure(f"{CHEATING}:{bug}", **{"seq_len": 30} | fields)
    assert row["status"] in ("wrong", "crashed") and words in row["reason"]


def test_the_error_map_says_which_request_is_wrong(measure):
    (row,) = measure(":first_request_only", seq_len=40, batch=3)
    found = json.loads(row["error_map"])
    for grid in ("request_by_slot", "request_by_head"):
        assert [min(line) > 1 for line in found[grid]] == [False, True, True]
        assert max(found[grid][0]) < 1
