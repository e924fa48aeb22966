"""What a table leaves unclear is asked, and the answer that is suggested reads it rightly."""

import json

import pytest

from attncore.errors import InputError
from attncore.exchange.foreign.hints import Hints
from attncore.exchange.foreign.questions import UnclearColumns
from attncore.exchange.importing import read_results
from tests.exchange.test_several_tables import FIRST, SECOND, markdown, workbook


def table(headings, *rows):
    return "\n".join([f"n,h,d,{headings}", *(f"512,4,32,{row}" for row in rows)]).encode()


def asked(content, name="t.csv"):
    with pytest.raises(UnclearColumns) as refusal:
        read_results(content, name)
    return {question.heading: question for question in refusal.value.questions}


def results(content, name="t.csv", **hints):
    rows = read_results(content, name, Hints(**hints)).table.to_pylist()
    return [(row["backend"], row["phase"], row["call_us"]) for row in rows]


def test_unknown_columns_are_asked_at_once_with_their_values():
    content = table("batch,real_b,tri,t,owner", "1,32,yes,0.25,me", "1,64,no,0.5,me")
    questions = asked(content)
    assert {heading: each.values for heading, each in questions.items()} == {
        "real_b": "32, 64",
        "tri": "yes, no",
        "t": "0.25, 0.5",
        "owner": "me",
    }
    assert [heading for heading, each in questions.items() if "--ignore" in each.advice] == [
        "t",
        "owner",
    ]
    hints = Hints(columns={"real_b": "batch", "tri": "causal", "t": "time_ms", "owner": None})
    rows = read_results(content, "t.csv", hints).table.select(["batch", "causal", "call_us"])
    assert [tuple(row.values()) for row in rows.to_pylist()] == [(32, True, 250), (64, False, 500)]


def test_every_sheet_is_asked_about_at_once():
    content = workbook(a=table("ms,x", "1,u").decode(), b=table("ms,y", "1,v").decode())
    assert list(asked(content, "t.xlsx")) == ["x", "y"]


@pytest.mark.parametrize(
    ("headings", "backend"),
    [
        ("own_fwd(ms),own_bwd(ms),own_e2e(ms)", "own"),
        ("own_fwd_ms,own_bwd_ms,other_ms", "other"),
        ("fwd_ms,bwd_ms,e2e_ms", "imported"),
        ("fwd_ms,bwd_ms,time_ms", "imported"),
        ("own_train_step_ms", "own"),
        ("own f+b (ms)", "own"),
        ("OwnBwd (ms)", "Own"),
        ("total_ms", "imported"),
        ("own_fwd_ms,other_total_ms", "other"),
    ],
)
def test_a_time_whose_pass_is_unclear_is_asked(headings, backend):
    content = table(headings, "1," * headings.count(",") + "3.5")
    [question] = asked(content).values()
    assert question.heading == headings.split(",")[-1]
    for meaning, phase in zip(question.meanings, ("fwd", "bwd", "fwd_bwd"), strict=True):
        assert results(content, columns={question.heading: meaning})[-1] == (backend, phase, 3500)


def test_a_total_is_of_both_passes_only_beside_one_of_them():
    def phases(headings, row):
        return [phase for _, phase, _ in results(table(headings, row))]

    assert phases("fwd_ms,total_ms", "1,3") == ["fwd", "fwd_bwd"]
    assert phases("fwd_total_ms,bwd_total_ms", "1,2") == ["fwd", "bwd"]
    assert phases("total_ms,phase", "1,fwd") == ["fwd"]


def test_a_sheet_with_no_passes_beside_one_with_them_is_asked():
    content = workbook(a=table("ms,phase", "1,bwd").decode(), b=SECOND)
    assert asked(content, "t.xlsx")["ms"].values == "2"


def test_a_pass_that_is_given_is_not_asked():
    both = ("e2e", "fwd_bwd", 1000)
    assert results(table("e2e_ms", "1"), fixed={"phase": "fwd_bwd"}) == [both]
    assert results(table("e2e_ms,mode", "1,both")) == [both]


@pytest.mark.parametrize("headings", ["prefill_ms,decode_ms", "fp16_ms,bf16_ms"])
def test_a_kind_of_case_is_not_taken_for_a_backend(headings):
    assert list(asked(table(headings, "1,2"))) == headings.split(",")
    assert results(table("flash_decode_ms", "1")) == [("flash_decode", "fwd", 1000)]


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (f"## Forward + backward\n\n{markdown(FIRST)}".encode(), "t.md"),
        (FIRST.encode(), "attn_bwd.csv"),
        (json.dumps({"backward": [{"n": 512, "h": 4, "d": 32, "ms": 1}]}).encode(), "t.json"),
    ],
    ids=["title", "name", "key"],
)
def test_a_table_that_is_called_backward_is_not_read_as_forward(content, name):
    with pytest.raises(InputError, match="'ms' does not say which pass it times; give --set"):
        results(content, name)
    assert results(content, name, fixed={"phase": "bwd"}) == [("imported", "bwd", 1000)]


def test_a_sheet_that_is_called_backward_is_not_told_to_set_every_sheets_pass():
    with pytest.raises(InputError, match=r"sheet 'bwd': .* add a column phase"):
        results(workbook(fwd=FIRST, bwd=SECOND), "t.xlsx")


@pytest.mark.parametrize(("heading", "cell"), [("phase", "bwd"), ("backend", "own")])
def test_an_empty_cell_is_not_the_default_pass_or_backend(heading, cell):
    reading = read_results(table(f"{heading},batch,ms", f"{cell},1,1", ",2,2"), "t.csv")
    assert reading.table[heading].to_pylist() == [cell]
    assert f"row 3: column 'ms': its {heading} is unclear" in reading.skipped[0]


def test_a_mode_that_is_no_pass_may_be_the_backend():
    content = table("mode,latency_ms,peak_vram_mb", "slow,1.5,120", "quick,0.5,12")
    [question] = asked(content).values()
    assert "--column 'mode=backend'" in question.advice
    rows = read_results(content, "t.csv", Hints(columns={"mode": "backend"})).table.to_pylist()
    assert [(row["backend"], row["peak_bytes"] + row["input_bytes"]) for row in rows] == [
        ("slow", 120 * 2**20),
        ("quick", 12 * 2**20),
    ]
    assert not asked(table("mode,backend,ms", "eager,own,1"))["mode"].meanings


@pytest.mark.parametrize("heading", ["peak_allocated_gb", "Memory (GiB)", "peak mem", "vram"])
def test_other_columns_of_memory_are_named_and_not_read(heading):
    reading = read_results(table(f"mem_efficient_ms,{heading}", "1,0.25"), "t.csv")
    assert reading.table["backend"].to_pylist() == ["mem_efficient"]
    assert f"Columns not read: {heading}." in reading.remarks


@pytest.mark.parametrize("heading", ["d_model", "models", "patch_size"])
def test_another_word_is_not_taken_for_a_misspelt_one(heading):
    question = asked(table(f"ms,{heading}", "1,64"))[heading]
    assert "did you mean" not in question.doubt and "=FIELD" in question.advice


@pytest.mark.parametrize(("heading", "cell"), [("workspace_gb", "0.25"), ("owner", "me")])
def test_bytes_and_words_are_never_offered_as_times(heading, cell):
    question = asked(table(f"ms,{heading}", f"1,{cell}"))[heading]
    assert not (question.may_be_time or question.meanings or "(ms)" in question.advice)
