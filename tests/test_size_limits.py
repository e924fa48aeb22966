"""What is too large is refused before the slow work, which these tests count."""

import io
import itertools
import json
from dataclasses import replace

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from attncore.cases import limits, shapes
from attncore.cases.build import make_case
from attncore.cases.masks.band import Band
from attncore.cases.suite import load_suite, parse_suite, suite_from_data
from attncore.cases.work import bytes_moved, flops, pairs
from attncore.errors import InputError
from attncore.exchange import importing
from attncore.tables import delimited, workbook
from attncore.tables.limits import Limits
from attncore.tables.reading import read_tables

HEADS = {"heads": 1, "head_dim": 64}
TIMED = HEADS | {"seq_len": 8, "time_ms": 1.5}
NAMES = {"a": "a", "b": "b"}


def never(*_):
    pytest.fail("the slow work began")


def saved(suffix, row, count):
    if suffix == "json":
        return json.dumps([row] * count).encode()
    if suffix == "csv":
        return (",".join(row) + "\n" + (",".join(map(str, row.values())) + "\n") * count).encode()
    file = io.BytesIO()
    if suffix == "parquet":
        pq.write_table(pa.table({name: [value] * count for name, value in row.items()}), file)
    else:
        book = openpyxl.Workbook()
        for cells in [list(row), *[list(row.values())] * count]:
            book.active.append(cells)
        book.save(file)
    return file.getvalue()


@pytest.mark.parametrize("name", ["shapes.csv", "suite.toml"])
def test_a_large_suite_is_refused_from_a_file_and_from_an_upload(name, tmp_path):
    (tmp_path / name).write_bytes(content := b"#" * (limits.MAX_SUITE_BYTES + 1))
    with pytest.raises(InputError, match="limit of 20 MB"):
        load_suite(tmp_path / name)
    with pytest.raises(InputError, match="limit of 20 MB"):
        parse_suite(content, name)


def test_too_many_shapes_are_refused_before_any_is_built(monkeypatch):
    monkeypatch.setattr(shapes, "case_of_row", never)
    with pytest.raises(InputError, match="limit of 50,000 rows"):
        parse_suite(saved("csv", HEADS | {"seq_len": 8}, 51_000), "shapes.csv")


@pytest.mark.parametrize(
    ("row", "named"), [(["1"], "100 rows"), ([], "cells"), ([""] * 20_000, "columns")]
)
def test_an_endless_table_is_not_read_to_its_end(row, named):
    with pytest.raises(InputError, match=named):
        list(Limits(rows=100, cells=50_000).enforced(itertools.repeat(row), "t.csv"))


def test_empty_rows_do_not_count_as_rows():
    [table] = read_tables(b"a,b\n1,2\n" + b",\n" * 100, "t.csv", NAMES, Limits(rows=1))
    assert len(table.rows) == 1


def test_a_huge_line_is_refused(monkeypatch):
    monkeypatch.setattr(delimited, "_MAX_LINE", 100)
    with pytest.raises(InputError, match="characters in a line"):
        read_tables(b"a,b\n" + b"1," * 100, "t.csv", NAMES)


def test_a_workbooks_rows_are_counted_before_they_are_parsed(monkeypatch):
    monkeypatch.setattr(workbook, "_values", never)
    with pytest.raises(InputError, match="limit of 10 rows"):
        read_tables(saved("xlsx", {"a": 1, "b": 2}, 50), "t.xlsx", NAMES, Limits(rows=10))


@pytest.mark.parametrize("suffix", ["csv", "json", "parquet"])
def test_too_many_times_are_refused_before_any_is_read(suffix, monkeypatch):
    monkeypatch.setattr(importing, "layout_of", never)
    with pytest.raises(InputError, match="limit of 50,000 times"):
        importing.read_results(saved(suffix, TIMED, 50_001), f"t.{suffix}")


def test_each_time_in_a_row_counts(monkeypatch):
    monkeypatch.setattr(importing, "_MAX_FOREIGN_TIMES", 3)
    row = HEADS | {"seq_len": 8, "fwd_ms": 1, "bwd_ms": 2}
    with pytest.raises(InputError, match="limit of 3 times"):
        importing.read_results(saved("csv", row, 2), "t.csv")


@pytest.mark.parametrize("suffix", ["csv", "json", "parquet", "xlsx"])
def test_an_export_with_too_many_rows_is_refused(suffix, monkeypatch):
    monkeypatch.setattr(importing, "_LIMITS", replace(importing._LIMITS, rows=10))
    with pytest.raises(InputError, match="limit of 10 "):
        importing.read_results(
            saved(suffix, {"format_version": 1, "run_id": "a"}, 50), f"t.{suffix}"
        )


@pytest.mark.parametrize("row", [{"format_version": 1, "run_id": "a"}, HEADS | {"time_ms": 1}])
def test_a_small_parquet_file_that_unpacks_to_too_much_is_not_imported(row, monkeypatch):
    monkeypatch.setattr(importing, "_LIMITS", replace(importing._LIMITS, file_bytes=2**20))
    content = saved("parquet", row | {"note": "a" * 1000}, 2000)
    assert len(content) < 10_000
    with pytest.raises(InputError, match="limit of 1 MB, once unpacked"):
        importing.read_results(content, "t.parquet")


def test_a_suites_requests_are_limited_in_all():
    suite = {"name": "s", "sweep": [HEADS | {"batch": "1M", "seq_len": list(range(1, 34))}]}
    with pytest.raises(InputError, match="limit of 33,554,432 requests"):
        suite_from_data(suite).cases()


@pytest.mark.parametrize("read", [parse_suite, importing.read_results])
def test_a_tables_lengths_are_limited_in_all(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_LENGTHS", 100)
    row = HEADS | {"requests": "60q1s8"} | ({} if read is parse_suite else {"time_ms": 1})
    with pytest.raises(InputError, match=r"row 3.* limit of 100 requests"):
        read(saved("csv", row, 3), "t.csv")


def test_a_list_of_lengths_is_held_to_the_largest_batch():
    with pytest.raises(InputError, match="at most 1,048,576 requests"):
        make_case(HEADS | {"workload": "decode", "lengths": [1] * (2**20 + 1)})


@pytest.mark.parametrize(
    "mask", [{}, {"causal": True}, {"window": 9}, {"window": 9, "causal": False}, {"chunk": 9}]
)
def test_work_is_counted_without_visiting_each_query(mask, monkeypatch):
    case = make_case(HEADS | mask | {"workload": "varlen", "lengths": list(range(1, 500))})
    visited, spans = [], Band.spans
    monkeypatch.setattr(
        Band, "spans", lambda self, rows, *rest: visited.append(rows) or spans(self, rows, *rest)
    )
    assert flops(case) and bytes_moved(case)
    assert [np.size(rows) for rows in visited] == [case.batch]


def test_pairs_beyond_64_bits_are_exact():
    lengths = [2**24, 2**24 - 1] * 2**16
    case = make_case(HEADS | {"workload": "varlen", "lengths": lengths, "causal": True})
    assert pairs(case) == sum(n * (n + 1) // 2 for n in lengths) > 2**63
