import csv
import io
import math
import subprocess
import sys

import openpyxl
import pyarrow as pa
import pytest

from attncore.exchange.export import export_runs
from attncore.exchange.importing import import_results
from attncore.paths import child_environment
from attncore.store.runs import Store
from tests.synthetic import HOSTILE, result, save, sweep

AWKWARD = [HOSTILE, "", " x ", "a\r\nb\x1b[0m\0", "@A1", "-1", "a;=1", '"q"', "007", "_x0041_", "é"]


@pytest.fixture
def run(store, tmp_path):
    rows = [*sweep(), *(result(f"b{n}", 1, columns={"note": t}) for n, t in enumerate(AWKWARD))]
    odd = {"rel_error": math.nan, "max_abs_error": math.inf, "max_abs_diff": -math.inf}
    odd |= {"flops": 2**62 + 1, "detail": "= a long trace " * 12_000, "kernels": [HOSTILE]}
    rows.append(result("odd", 0.1 + 0.2, "novel", odd))
    table = save(Store(tmp_path / "first"), rows, label="+v2").table()
    table = table.append_column("of_a_later_release", pa.array([None, *[30.5] * (len(table) - 1)]))
    return store.add(table.append_column("gpu", pa.array(["12"] * len(table))))


@pytest.mark.parametrize("kind", ["parquet", "csv", "json", "xlsx"])
def test_an_export_comes_back_without_loss(run, tmp_path, kind):
    [back] = import_results(Store(tmp_path / "other"), export_runs([run], kind), f"x.{kind}")
    assert back.origin == "imported"
    assert back.table().schema == run.table().schema
    for name in run.table().column_names:  # as text, since NaN equals nothing
        assert repr(back.table()[name].to_pylist()) == repr(run.table()[name].to_pylist()), name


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


def test_the_commands(store, attncore, tmp_path):
    save(store, sweep())
    assert attncore("export", "--out", "r.html").returncode == 0
    assert "flash2 is fastest in 6 of 6 cases" in (tmp_path / "r.html").read_text("utf-8")
    assert attncore("export", "run-1", "--out", "r.JSON").returncode == 0
    assert "Imported run-1: 26 ok" in attncore("import", "r.JSON", "--results", "other").stdout
    refused = attncore("export", "--out", "r.xls")
    assert (refused.returncode, "did you mean 'xlsx'" in refused.stderr) == (2, True)


@pytest.mark.parametrize(("kind", "complaint"), [("csv", ""), ("html", "pip install plotly")])
def test_a_headless_server_exports_rows_without_the_dashboards_libraries(
    store, tmp_path, kind, complaint
):
    save(store, sweep())
    script = "import sys; sys.modules.update(streamlit=None, plotly=None, openpyxl=None)\n"
    command = [sys.executable, "-c", f"{script}from attncore.cli import main; main()", "export"]
    done = subprocess.run(
        [*command, "--results", store.root, "--out", tmp_path / f"out.{kind}"],
        env=child_environment(),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, complaint in done.stderr) == (2 if complaint else 0, True)
