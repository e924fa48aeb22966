"""No export replaces a stored run, and no older run stands in for a damaged one."""

import os

import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

import attncore
from attncore.cli import commands
from attncore.errors import InputError
from attncore.store import trash
from attncore.store.run_file import rows_of_cases
from attncore.store.runs import Store
from attncore.store.writer import RunWriter
from tests import made_up_runs
from tests.synthetic import result, save


@pytest.fixture
def command(store):
    def run(*words):
        words = [*map(str, words), "--results", str(store.root)]
        return CliRunner().invoke(commands, words, catch_exceptions=False)

    return run


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-100])


def flip_a_bit(path, name="device_us"):
    group = pq.ParquetFile(path).metadata.row_group(0)
    columns = map(group.column, range(group.num_columns))
    column = next(column for column in columns if column.path_in_schema == name)
    content = bytearray(path.read_bytes())
    content[column.data_page_offset - 2] ^= 1  # the dictionary of values ends there
    path.write_bytes(content)


def two_runs(store, label=None):
    rows = made_up_runs.together(made_up_runs.dense(), {"naive": 123.456})
    older, newer = (made_up_runs.save(store, rows, label=label) for _ in range(2))
    os.utime(older.path, (1e9, 1e9))
    return older, newer


def test_no_export_replaces_a_stored_run(store, command, tmp_path, monkeypatch):
    monkeypatch.setattr("attncore.store.runs.EXAMPLES", tmp_path / "examples")
    rows = [result("naive", 1)]
    save(store, rows, "b")
    trash.move_to_trash(store, save(store, rows, "deleted"))
    elsewhere = save(Store(tmp_path / "other"), rows, "elsewhere")
    damaged = save(store, rows, "damaged").path
    cut_short(damaged)
    writer = RunWriter(store, "stopped", {})
    writer.append(rows)
    writer.close()
    linked = save(Store(tmp_path / "archive"), rows, "c").path.rename(tmp_path / "old.parquet")
    (store.root / "c.parquet").symlink_to(linked)
    (tmp_path / "link").symlink_to(store.root)
    targets = [
        save(store, rows, "a").path,
        tmp_path / "link" / "a.parquet",
        store.add(elsewhere.table()).path,
        save(Store(tmp_path / "examples"), rows, "example").path,
        trash.list_trash(store)[0].run.path,
        store.root / f"{writer.id}.parquet",
        store.root / f"{writer.id}.partial" / "000000.parquet",
        *(elsewhere.path, damaged, linked, store.root / "c.parquet"),
    ]
    before = contents(tmp_path)
    for target in targets:
        with pytest.raises(InputError, match="stored run"):
            command("export", "b", "--out", target)
    assert contents(tmp_path) == before


def test_an_export_replaces_an_earlier_export(store, command, tmp_path):
    for name in "ab":
        save(store, [result("naive", 1)], name)
        for out in (tmp_path / "main.parquet", store.root / "report.csv", tmp_path / "b.parquet"):
            assert command("export", name, "--out", out).exit_code == 0
    assert command("export", "b", "--out", tmp_path / "b.parquet").exit_code == 0
    assert store.find(tmp_path / "main.parquet").id == "b"


@pytest.mark.parametrize("damage", [cut_short, flip_a_bit])
def test_no_older_run_stands_in_for_a_damaged_one(store, command, tmp_path, damage):
    older, newer = two_runs(store)
    damage(newer.path)
    for name in ("", newer.id, newer.id[:-1]):
        with pytest.raises(InputError, match=f"{newer.path.name} is not a readable"):
            attncore.load(name, results=store.root)
    with pytest.raises(InputError, match=newer.path.name):
        command("export", "--out", tmp_path / "out.csv")
    assert set(attncore.load(older.id, results=store.root)["run_id"]) == {older.id}


def test_a_label_may_be_that_of_a_damaged_run(store):
    _, newer = two_runs(store, label="main")
    cut_short(newer.path)
    with pytest.raises(InputError, match=newer.path.name):
        store.find("main")


def test_an_older_damaged_run_is_in_nobodys_way(store):
    older, newer = two_runs(store, label="main")
    cut_short(older.path)
    os.utime(older.path, (1e9, 1e9))
    assert store.find() == store.find("main") == newer


def test_show_names_the_damaged_run_and_lists_the_rest(store, command):
    older, newer = two_runs(store)
    cut_short(newer.path)
    shown = command("show")
    assert newer.path.name in shown.stderr and f"Run {older.id}" in shown.stdout


def test_a_lookup_names_a_damaged_run_and_passes_over_a_deleted_one(store):
    runs = two_runs(store)
    wanted = ([made_up_runs.dense().id], ["case_id", "device_us"])
    flip_a_bit(runs[1].path)
    with pytest.raises(InputError, match=runs[1].path.name):
        rows_of_cases(runs, *wanted)
    store.delete(runs[1])
    assert len(rows_of_cases(runs, *wanted)) == 1


def test_a_damaged_part_is_left_out_whichever_columns_are_read(store):
    writer = RunWriter(store, "stopped", {})
    for batch in (1, 2):
        writer.append([result("naive", 123.456, batch=batch)])
    writer.close()
    flip_a_bit(store.root / f"{writer.id}.partial" / "000000.parquet")
    run = store.find()
    assert run.table(["batch"])["batch"].to_pylist() == run.table()["batch"].to_pylist() == [2]
