"""The fields for real traffic and today's models."""

import statistics
import tomllib

import pytest
from hypothesis import given

from attncore.analysis.dimensions import values_of
from attncore.analysis.views import load_frame
from attncore.backends.table import BACKENDS
from attncore.cases.build import given_fields, make_case
from attncore.cases.describe import describe
from attncore.cases.only import select
from attncore.cases.ranges import parse_values
from attncore.cases.spans import key_spans
from attncore.cases.suite import Suite, parse_suite, suite_from_data
from attncore.cases.sweep import Sweep
from attncore.cases.work import bytes_moved, flops
from attncore.errors import InputError
from attncore.store.schema import case_columns, case_of
from tests.cases import brute
from tests.synthetic import result, save

HEADS = {"heads": [32, 8], "head_dim": 128}
PAGED, DECODE = HEADS | {"workload": "paged"}, HEADS | {"workload": "decode"}
VIDEO = HEADS | {"workload": "video", "canvas": "21x45x80", "tile": "6x8x8"}


@pytest.mark.parametrize(
    ("text", "queries", "keys"),
    [
        ("q2k", [2048], [2048]),
        ("16q1s2k", [1] * 16, [2048] * 16),
        ("2q4k_32q1s1k", [4096] * 2 + [1] * 32, [4096] * 2 + [1024] * 32),
        ("8q8s4k", [8] * 8, [4096] * 8),
        ("2q1ks4k", [1024] * 2, [4096] * 2),
        (" Q2Ks8K_63q1s1000 ", [2048] + [1] * 63, [8192] + [1000] * 63),
    ],
)
def test_vllms_notation(text, queries, keys):
    case = make_case(PAGED | {"requests": text})
    assert (list(case.query_lengths), list(case.key_lengths)) == (queries, keys)
    assert case.causal and case.requests == text.strip().lower()


def test_every_spelling_of_a_step_is_one_case():
    spellings = [
        {"requests": "2q4s4k"},
        {"requests": "q4s4096_1q4s4k"},
        {"q_lengths": [4, 4], "lengths": [4096, 4096]},
        {"batch": 2, "seq_len": 4, "kv_len": "4k", "causal": True},
    ]
    (case,) = {make_case(PAGED | fields) for fields in spellings}
    assert select([case], ["requests=q4s4k_q4s4k"]) == [case]


def test_skewed_lengths_are_the_quantiles_of_a_lognormal():
    fields = DECODE | {"batch": 101, "median_len": 1000, "kv_len": 8000}
    lengths = make_case(fields).key_lengths
    assert statistics.median(lengths) == 1000 and max(lengths) == 8000
    assert sorted(lengths)[84] == pytest.approx(1000 * 2.718, rel=0.03)  # one sigma up
    shuffled = make_case(fields | {"seed": 1}).key_lengths
    assert shuffled != lengths and sorted(shuffled) == sorted(lengths) != list(lengths)
    assert make_case(fields | {"batch": 4, "len_sigma": 0.5}).key_lengths == (1777, 1173, 853, 563)


def test_the_rest_of_a_batch_can_be_drawn_decodes():
    case = make_case(PAGED | {"requests": "q512s4k", "batch": 64, "median_len": "1k"})
    drawn = make_case(DECODE | {"batch": 63, "median_len": "1k"}).key_lengths
    assert (case.query_lengths, case.key_lengths) == ((512, *[1] * 63), (4096, *drawn))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (DECODE | {"kv_len": 8, "mla": True}, r"mla: .* heads must be \[32, 1\]"),
        (DECODE | {"kv_len": 8, "mla": True, "heads": [8, 1]}, "head_dim_v: under mla"),
        (PAGED | {"requests": "q8s4"}, "requests: 'q8s4' has more queries than keys"),
        (PAGED | {"q_lengths": [1, 9], "lengths": [9, 5]}, "q_lengths: request 1 has 9 queries"),
        (PAGED | {"seq_len": 9, "kv_len": 5}, "seq_len: request 0 has 9 queries but 5 keys"),
        (PAGED | {"seq_len": 9, "kv_len": 5, "median_len": 2}, "seq_len: request 0 has 9 queries"),
        (PAGED | {"q_lengths": [1, 0], "kv_len": 5}, "q_lengths: request 1 has no query"),
        (PAGED | {"q_lengths": [1], "lengths": [9, 5]}, "batch: must be 2, not 1"),
        (PAGED | {"requests": "4x1k"}, r"requests: '4x1k' is not \[count\]q<queries>"),
        (PAGED | {"requests": "q1s4_"}, "requests: '' is not"),
        (PAGED | {"requests": "0q1"}, "requests: '0' is outside"),
        (PAGED | {"requests": "q4", "lengths": [4]}, "lengths: give either requests or lengths"),
        (PAGED | {"requests": "q4", "median_len": 4}, "batch: must be more than the 1 of"),
        (PAGED | {"requests": "q4", "phase": "bwd"}, "phase: paged has no backward pass"),
        (PAGED | {"requests": "q4", "causal": False}, "causal: a server's step is always"),
        (DECODE | {"kv_len": 9, "median_len": 4, "min_len": 2}, "median_len: give either min_len"),
        (DECODE | {"kv_len": 9, "len_sigma": 2}, "len_sigma: is the spread around median_len"),
        (DECODE | {"kv_len": 9, "window": 2, "chunk": 4}, "chunk: a layer has either"),
        (HEADS | {"seq_len": 9, "chunk": 4, "causal": False}, "chunk: attention within a chunk"),
        (HEADS | {"seq_len": 9, "kv_dtype": "fp8"}, "kv_dtype: belongs to decode and paged"),
        (VIDEO | {"head_windows": "1x1x1,3x3"}, "head_windows: .* must be three sizes"),
        (VIDEO | {"head_windows": "1x1x1", "tile_window": "1x1x1"}, "head_windows: give either"),
    ],
)
def test_a_bad_combination_gets_one_message_that_names_the_field(fields, message):
    with pytest.raises(InputError, match=f"^{message}"):
        make_case(fields)


def test_work_with_a_v_head_size_an_fp8_cache_and_mla():
    prefill = {"seq_len": 10, "heads": 2, "head_dim": 192, "head_dim_v": 128}
    assert flops(make_case(prefill)) == 2 * 2 * 100 * (192 + 128)
    assert flops(make_case(prefill | {"phase": "bwd"})) == 2 * 2 * 100 * (3 * 192 + 2 * 128)
    fp8 = make_case(DECODE | {"kv_len": 100, "kv_dtype": "fp8"})
    assert bytes_moved(fp8) == 2 * 32 * 128 * 2 + 2 * 100 * 8 * 128
    mla = make_case({"workload": "decode", "kv_len": 100, "mla": True, "heads": [16, 1]})
    assert (mla.head_dim, mla.head_dim_v) == (576, 512)
    assert bytes_moved(mla) == 2 * (16 * (576 + 512) + 100 * 576)


@given(brute.cases)
def test_a_case_survives_its_suite_file_and_its_row(case):
    written = Suite("case", (Sweep(given_fields(case)),)).to_toml()
    assert suite_from_data(tomllib.loads(written)).cases()[0] == case
    assert case_of(case_columns(case)) == case


def test_tables_and_forms_take_the_new_fields():
    table = (
        "workload,batch_spec,heads,kv_heads,head_dim,kv_cache_dtype,sinks,canvas,tile,head_windows\n"
        "paged,q2ks8k_63q1s1k,32,8,128,fp8,yes,,,\n"
        'video,,32,8,128,,,21x45x80,6x8x8,"1x3x3, 3x3x3"\n'
    )
    step, video, _ = parse_suite(table.encode(), "shapes.csv").cases()
    assert step == make_case(PAGED | {"requests": "q2ks8k_63q1s1k", "kv_dtype": "fp8", "sinks": 1})
    assert video.head_windows == ((1, 3, 3), (3, 3, 3)) and video.tiling.grid == (4, 6, 10)
    typed = {"head_windows": parse_values("head_windows", "1x3x3, 3x3x3; 1x1x1, 3x1x1")}
    assert Suite("form", (Sweep(VIDEO | typed),)).cases()[0] == video
    assert parse_values("requests", "q2k, 8q1s1024") == ["q2k", "8q1s1k"]


def test_two_ragged_cases_never_get_the_same_label(store):
    lists = [{"lengths": [1, 999, a, b, 5, 5, 5]} for a in range(2, 22) for b in range(2, 12)]
    drawn = [{"min_len": 1}, {"min_len": 2}, {"median_len": 9}, {"median_len": 9, "len_sigma": 2}]
    sets = [*lists, *(fields | {"batch": 7, "kv_len": 999} for fields in drawn)]
    steps = [PAGED | {"requests": f"{'q1s7_q2s7_' * 9}q1s{n}_q1s999"} for n in (5, 6)]
    cases = [*(DECODE | fields for fields in sets), *steps]
    assert len({describe(make_case(fields)) for fields in cases}) == len(cases)
    frame = load_frame([save(store, [result("naive", 1, **fields) for fields in cases])])
    assert len(values_of(frame[frame["workload"] == "decode"], "lengths")) == len(sets)
    assert len(values_of(frame[frame["workload"] == "paged"], "requests")) == 2


@pytest.mark.parametrize(
    ("requests", "sizes"),
    [
        ("q512", (1, 512, 512)),
        ("64q1s4k", (64, 64, 64 * 4096)),
        ("2q2k_8q1s1k", (10, 2 * 2048 + 8, 2 * 2048 + 8 * 1024)),
        ("16q8s1k", (16, 128, 16 * 1024)),
        ("2q1ks4k", (2, 2048, 8192)),
    ],
)
def test_each_kind_of_standard_vllm_batch(requests, sizes):
    case = make_case(PAGED | {"requests": requests})
    assert (case.batch, sum(case.query_lengths), sum(case.key_lengths)) == sizes


MODELS = {
    "DeepSeek-V3": (
        {"heads": 128, "head_dim": 192, "head_dim_v": 128, "scale": 0.1352, "causal": True},
        {"heads": [128, 1], "mla": True, "scale": 0.1352, "page_size": 64},
    ),
    "gpt-oss": ({"heads": [64, 8], "head_dim": 64, "sinks": True, "window": 128},) * 2,
    "Gemma 2": (
        {"heads": [32, 16], "head_dim": 128, "softcap": 50, "scale": 1 / 12, "window": 4096},
    )
    * 2,
    "Llama 4": ({"heads": [40, 8], "head_dim": 128, "chunk": 8192},) * 2,
    "ModernBERT": ({"heads": 12, "head_dim": 64, "window": 65, "causal": False},),
}


@pytest.mark.parametrize(
    ("model", "keys_seen"),
    [
        ("DeepSeek-V3", 9000),
        ("gpt-oss", 128),
        ("Gemma 2", 4096),
        ("Llama 4", 808),
        ("ModernBERT", 65),
    ],
)
def test_the_prefill_and_decode_of_todays_models_can_be_stated(model, keys_seen):
    """The last of 9,000 tokens sees as many keys in both. An encoder has no decode."""
    for workload, fields in zip(("varlen", "decode"), MODELS[model], strict=False):
        case = make_case({"workload": workload, "lengths": [9000, 70], "dtype": "bf16"} | fields)
        assert all(getattr(case, name) == fields[name] for name in fields.keys() - {"heads"})
        start, stop = key_spans(case, 0, case.query_lengths[0] - 1)
        assert (stop - start).sum() == keys_seen
        assert any(not BACKENDS[name].refusal(case, 9) for name in ("vllm-flash", "flex"))
