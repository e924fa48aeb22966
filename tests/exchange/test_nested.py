"""JSON records that hold an object for each backend or pass."""

import json

import pytest

from attncore.exchange.foreign.questions import UnclearColumns
from attncore.exchange.importing import read_results


def reading_of(*records):
    rows = [{"n": 128 * number, "h": 4, "d": 32} | each for number, each in enumerate(records, 1)]
    return read_results(json.dumps({"runs": rows}).encode(), "t.json")


def results(reading, *columns):
    rows = reading.table.select(["backend", *columns]).to_pylist()
    return [tuple(row.values()) for row in rows]


def test_each_backend_keeps_its_own_times_and_errors():
    reading = reading_of(
        {"own": {"median_ms": 1}, "ref": {"median_ms": 1}},
        {"own": {"error": "no kernel"}, "ref": {"median_ms": 3}},
        {"ref": {"median_ms": 9}},
        {"own": "OOM", "ref": None},
    )
    assert results(reading, "seq_len", "call_us") == [
        ("own", 128, 1000),
        ("own", 512, None),
        ("ref", 128, 1000),
        ("ref", 256, 3000),
        ("ref", 384, 9000),
    ]
    assert reading.skipped == ["t.json, object 'own', row 2: it failed: no kernel"]


def test_a_backend_that_never_ran_spoils_no_other():
    reading = reading_of({"own": {"error": "out of memory"}, "ref": {"ms": 3}})
    assert results(reading, "status") == [("own", "oom"), ("ref", "unchecked")]


def test_a_backend_whose_times_are_null_spoils_no_other():
    reading = reading_of({"own": {"ms": None}, "ref": {"ms": 3}})
    assert results(reading, "call_us") == [("ref", 3000)]
    assert reading.skipped == ["t.json, object 'own', row 1: it has no time"]


def test_each_backend_keeps_its_own_memory():
    reading = reading_of({"own": {"ms": 1, "mem_mb": 2}, "ref": {"ms": 1, "mem_mb": 5}})
    own, ref = reading.table["peak_bytes"].to_pylist()
    assert ref - own == 3 * 2**20


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"timing": {"ms": 1}, "config": {"dtype": "bf16"}}, [("imported", "fwd", 1000)]),
        ({"backward": {"ms": 1}}, [("imported", "bwd", 1000)]),
        ({"fwd": {"a_ms": 1}, "bwd": {"a_ms": 2}}, [("a", "fwd", 1000), ("a", "bwd", 2000)]),
        ({"a": {"bwd_ms": 1}, "b": {"fwd_ms": 2}}, [("a", "bwd", 1000), ("b", "fwd", 2000)]),
    ],
)
def test_an_object_may_name_a_pass_or_only_group_times(record, expected):
    assert results(reading_of(record), "phase", "call_us") == expected


def test_a_time_that_is_not_a_number_does_not_rename_its_column():
    reading = reading_of({"timing": {"ms": 1}}, {"timing": {"ms": float("nan")}})
    assert results(reading, "call_us") == [("imported", 1000)]


def test_an_object_whose_pass_is_unclear_is_asked():
    with pytest.raises(UnclearColumns, match=r"'all\.ms' holds 3\. It does not say which pass"):
        reading_of({"fwd": {"ms": 1}, "bwd": {"ms": 2}, "all": {"ms": 3}})


def test_a_key_means_the_same_in_every_row():
    with pytest.raises(UnclearColumns, match=r"'before\.ms' holds 2, 5\."):
        reading_of({"ms": 1, "before": {"ms": 2}}, {"before": {"ms": 5}})
