import csv
import io
import math
import re
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import openpyxl
import pyarrow as pa
import pytest
from typer.testing import CliRunner

from attncore.analysis.views import View, load_frame
from attncore.cli import commands
from attncore.errors import InputError
from attncore.exchange import importing
from attncore.exchange.export import export_runs, table_csv
from attncore.paths import child_environment
from attncore.report.text.speed import fastest
from attncore.store.runs import Store
from attncore.store.writer import RunWriter
from attncore.tables.text import read_limited
from tests.synthetic import HOSTILE, import_results, result, save, sweep

AWKWARD = [HOSTILE, "", " x ", "a\r\nb\x1b[0m\0", "@A1", "-1", "a;=1", '"q"', "007", "_x0041_", "é"]


@pytest.fixture
def run(store, tmp_path):
    rows = [*sweep(), *(result(f"b{n}", 1, columns={"note": t}) for n, t in enumerate(AWKWARD))]
    odd = {"rel_error": math.nan, "max_abs_error": math.inf, "max_abs_diff": -math.inf}
    odd |= {"flops": 2**62 + 1, "detail": "= a long trace " * 12_000, "kernels": [HOSTILE]}
    rows.append(result("odd", 0.1 + 0.2, "novel", odd))
    table = save(Store(tmp_path / "first"), rows, label="+v2").table()
    table = table.append_column("of_a_later_release", pa.array([None, *[30.5] * (len(table) - 1)]))
    table = table.append_column("spans", pa.array([None, *[[1.5, 2.0]] * (len(table) - 1)]))
    table = table.append_column("unused", pa.nulls(len(table)))
    return store.add(table.append_column("gpu", pa.array(["12"] * len(table))))


@pytest.mark.parametrize("kind", ["parquet", "csv", "json", "xlsx"])
def test_an_export_comes_back_without_loss(run, tmp_path, kind):
    [back] = import_results(Store(tmp_path / "other"), export_runs([run], kind), f"x.{kind}")
    assert back.origin == "imported"
    found, expected = back.table(), run.table()
    assert found.schema == expected.schema
    for name in expected.column_names:  # as text, since NaN equals nothing
        assert repr(found[name].to_pylist()) == repr(expected[name].to_pylist()), name


def test_spreadsheets_hold_no_formulas(run):
    book = openpyxl.load_workbook(io.BytesIO(export_runs([run], "xlsx")))
    assert book.sheetnames == ["dense", "varlen", "decode", "video", "results"]
    assert "flash2 fwd: TFLOP/s" in [cell.value for cell in book["dense"][1]]
    cells = [cell for sheet in book for row in sheet for cell in row]
    assert {cell.data_type for cell in cells} == {"n", "s", "b"}
    text = export_runs([run], "csv").decode("utf-8-sig")
    for separator in ",;":
        rows = csv.reader(io.StringIO(text.replace("a long trace", "")), delimiter=separator)
        assert not [cell for row in rows for cell in row if cell.startswith(tuple("=+-@"))]


def test_an_export_of_two_runs_comes_back_as_two(store, tmp_path):
    content = export_runs([save(store, sweep(), name) for name in "ab"], "csv")
    assert [run.id for run in import_results(Store(tmp_path / "o"), content, "x.csv")] == ["a", "b"]


def sheet(content, name):
    head, *rows = openpyxl.load_workbook(io.BytesIO(content))[name].values
    return [dict(zip(head, row, strict=True)) for row in rows]


def test_a_workbook_has_sizes_as_numbers(store):
    rows = [result("naive", n, seq_len=n, heads=[32, 8], causal=True) for n in (4096, 512)]
    rows.append(result("naive", 7, seq_len=512, heads=[32, 8], causal=True, window=64, scale=0.5))
    names = ("seq_len", "heads_q", "heads_kv", "window", "scale", "naive fwd: device time (µs)")
    lines = sheet(export_runs([save(store, rows)], "xlsx"), "dense")
    assert {tuple(line[name] for name in names) for line in lines} == {
        (512, 32, 8, None, None, 512),
        (512, 32, 8, 64, 0.5, 7),
        (4096, 32, 8, None, None, 4096),
    }


def test_a_view_is_exported_with_its_baseline_clock_overlay_and_backends(store):
    def version(label, call_us):
        mine = result("mine.f", call_us, columns={"device_us": 10.0})
        return save(store, [result("naive", 900), result("flash2", 100), mine], label, label=label)

    runs = [version("v1", 50.0), version("v2", 25.0)]
    view = View.of(load_frame(runs), "flash2", "call")
    view = view.filtered(view.rows["backend"] != "naive")
    [line] = sheet(export_runs(runs, "xlsx", view), "dense")
    assert [line[f"mine.f · {v} fwd: speedup over flash2 · v1"] for v in ("v1", "v2")] == [2, 4]
    report = export_runs(runs, "html", view).decode().partition("<script>")[0]
    text = re.sub("<[^>]*>", "", report)
    assert fastest(view).sentence in text and '<td class="short">4.00<' in report
    assert "against flash2 · v1, by call time" in text and "Left out by choice: naive." in text
    assert "over naive" not in report


def test_a_backend_that_has_none_of_the_chosen_cases_was_not_left_out_by_choice(store):
    runs = [save(store, [result("naive", 9, dtype="fp32"), result("flash2", 3, dtype="bf16")])]
    view = View.of(load_frame(runs))
    report = export_runs(runs, "html", view.filtered(view.rows["dtype"] == "fp32")).decode()
    assert "This covers 1 of 2 cases." in report and "Left out by choice" not in report


@pytest.mark.parametrize("kind", ["parquet", "csv", "json", "xlsx", "html"])
def test_an_export_is_as_unfinished_and_unlabelled_as_its_run(store, tmp_path, kind):
    with closing(RunWriter(store, "cut", {"label": "a-first-label"})) as writer:
        writer.append([result("naive", 1)])
        store.set_label(store.find(writer.id), "")
        content = export_runs([store.find(writer.id)], kind)
        if kind == "html":
            assert b"cut is unfinished" in content and b"a-first-label" not in content
            return
        other = Store(tmp_path / "other")
        [back] = import_results(other, content, f"x.{kind}")
        assert (back.finished, back.label) == (False, "")
        [back] = import_results(other, export_runs([writer.finish()], kind), f"x.{kind}")
        assert back.finished


@pytest.mark.parametrize("kind", ["parquet", "csv", "json", "xlsx"])
@pytest.mark.parametrize("limit", [{}, {"rows": 5}, {"cells": 1000}, {"file_bytes": 50_000}])
def test_an_export_says_what_to_do_just_if_it_is_too_large_to_import(
    store, tmp_path, monkeypatch, kind, limit
):
    monkeypatch.setattr(importing, "_LIMITS", replace(importing._LIMITS, **limit))
    save(store, [result(f"b{number}", 1) for number in range(100)])
    out = tmp_path / f"out.{kind}"
    done = CliRunner().invoke(commands, ["export", f"--out={out}", f"--results={store.root}"])
    try:
        importing.read_results(read_limited(out, importing._LIMITS.file_bytes), out.name)
        assert not done.stderr
    except InputError as error:
        assert "limit" in str(error) and "parquet" in done.stderr


def test_the_commands(store, attncore, tmp_path):
    save(store, sweep())
    save(store, [result("naive", 1)], "second", suite="other")
    assert attncore("export", "run-1", "second", "--out", "r.html").returncode == 0
    assert "other on Test GPU" in (tmp_path / "r.html").read_text("utf-8")
    assert "It wins 6 of 6 cases" in (tmp_path / "r.html").read_text("utf-8")
    assert attncore("export", "run-1", "--out", "r.JSON").returncode == 0
    assert "Wrote second" in attncore("export", "--out", "r.csv").stdout
    assert "Imported run-1: 26 ok" in attncore("import", "r.JSON", "--results", "other").stdout
    assert "run-1 is here already" in attncore("import", "r.JSON", "--results", "other").stdout
    refused = attncore("export", "--out", "r.xls")
    assert (refused.returncode, "did you mean 'xlsx'" in refused.stderr) == (2, True)


@pytest.mark.parametrize(("kind", "complaint"), [("csv", ""), ("html", "pip install plotly")])
def test_a_headless_server_exports_rows_without_the_dashboards_libraries(
    store, tmp_path, kind, complaint
):
    save(store, sweep())
    script = "import sys; sys.modules.update(streamlit=None, plotly=None, xlsxwriter=None)\n"
    command = [sys.executable, "-c", f"{script}from attncore.cli import main; main()", "export"]
    done = subprocess.run(
        [*command, "--results", store.root, "--out", tmp_path / f"out.{kind}"],
        env=child_environment(),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, complaint in done.stderr) == (2 if complaint else 0, True)


def test_the_table_of_a_view_has_a_row_for_each_case(store):
    run = save(store, [result("flash2", n / 8, seq_len=n) for n in (512, 4096)])
    view = View.of(load_frame([run]))
    rows = list(csv.DictReader(io.StringIO(table_csv(view).decode("utf-8-sig"))))
    [times] = [heading for heading in rows[0] if heading.endswith("(µs)")]
    assert [(row["seq_len"], float(row[times])) for row in rows] == [("512", 64), ("4096", 512)]
