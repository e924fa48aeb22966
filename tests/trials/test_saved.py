"""Verifications are listed, exported and deleted like runs."""

import csv
import json
from dataclasses import replace
from datetime import UTC, datetime

import openpyxl
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from attncore.cli import commands
from attncore.errors import InputError
from attncore.paths import EXAMPLES
from attncore.store import trash, trials
from attncore.store.runs import Store
from tests.made_up_runs import dense, save, together

SHIPPED = sorted(EXAMPLES.glob("trials/*.parquet"))
FORMULA = '=HYPERLINK("x")'
PASSED = trials.Trial(
    *("mine", datetime(2026, 1, 2, tzinfo=UTC), "my-model", "chat", "0", "vllm", "0.36.0"),
    *("FLASH_ATTN", "--attention-backend FLASH_ATTN", None, 1, "Made-up GPU", "9.0", "580", ""),
    status="ok",
    batch=8,
    tokens_per_s_samples=[1000.5, 1234.5, 1500.25],
    decode_batches=[8],
    decode_step_ms=[10.0],
    decode_attention_ms=[4.0],
)
FAILED = replace(PASSED, setting="OTHER", status="oom", reason=FORMULA, tokens_per_s_samples=[])


def save_verification(store, name="mine"):
    trials.save(store, [replace(trial, verification_id=name) for trial in (PASSED, FAILED)])
    return trials.find_saved(store, name)


@pytest.fixture
def command(store):
    def run(*words):
        words = [*map(str, words), "--results", str(store.root)]
        return CliRunner().invoke(commands, words, catch_exceptions=False).output

    return run


def test_every_shipped_verification_opens_whole():
    assert SHIPPED
    for path in SHIPPED:
        stored = pq.read_table(path)
        opened = trials.to_table(trials.read(path, "example").trials)
        names = [name for name in stored.column_names if name != "trial_format_version"]
        assert opened.select(names).to_pylist() == stored.select(names).to_pylist()


def test_a_file_without_the_optional_columns_opens(tmp_path):
    optional = ["device_memory_bytes", "decode_busy_ms", "busy_share"]
    table = trials.to_table([PASSED]).drop_columns(optional)
    pq.write_table(table, path := tmp_path / "mine.parquet")
    [trial] = trials.read(path, "file").trials
    assert (trial.tokens_per_s, trial.attention_share, trial.idle_share) == (1234.5, 0.4, None)


def test_show_lists_verifications_and_prints_one(store, command):
    mine = save_verification(store)
    listed = command("show")
    assert "my-model in vLLM 0.36.0" in listed and SHIPPED[0].stem in listed
    for reference in ("mine", "mi", mine.path):
        shown = command("show", reference)
        assert "1,000 to 1,500" in shown and f"oom: {FORMULA}" in shown


def test_show_says_what_limits_a_trial(store, command):
    ours = replace(PASSED, setting="ATTNCORE", code_id="older", busy_share=0.7, kv_dtype="fp8")
    trials.save(store, [ours])
    printed = command("show", "mine")
    assert "idle for 30% of the time" in printed and "another version of" in printed
    assert "my-model in vLLM 0.36.0, on an FP8 cache" in printed


def test_an_export_of_two_verifications_keeps_them_apart(store, command, tmp_path):
    save_verification(store, "first"), save_verification(store, "second")
    command("export", "first", "second", "--out", tmp_path / "both.parquet")
    printed = command("show", tmp_path / "both.parquet")
    assert printed.count("chat, in first") == printed.count("chat, in second") == 2


def test_a_name_that_is_ambiguous_or_damaged_is_refused_and_a_runs_label_wins(store, command):
    save_verification(store, "mine-1")
    save_verification(store, "mine-2").path.write_bytes(b"cut short")
    with pytest.raises(InputError, match=r"mine-2\.parquet is not a readable"):
        command("show", "mine")
    save_verification(store, "mine-2")
    with pytest.raises(InputError, match="2 verifications start with 'mine'"):
        command("show", "mine")
    run = save(store, together(dense(), {"naive": 1}), label="mine")
    assert trials.find_saved(store, "mine").id == run.id


def test_an_export_holds_every_trial_and_no_formula(store, command, tmp_path):
    mine = save_verification(store)
    for suffix in ("parquet", "json", "csv", "xlsx"):
        command("export", "mine", "--out", tmp_path / f"out.{suffix}")
    assert trials.read(tmp_path / "out.parquet", "file").trials == mine.trials
    assert json.loads((tmp_path / "out.json").read_text())[1]["reason"] == FORMULA
    heading, *rows = openpyxl.load_workbook(tmp_path / "out.xlsx")["trials"].values
    in_workbook = [dict(zip(heading, row, strict=True)) for row in rows]
    in_csv = csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines())
    for passed, failed in (in_workbook, in_csv):
        assert passed["model"] == "my-model"
        assert json.loads(passed["tokens_per_s_samples"]) == PASSED.tokens_per_s_samples
        assert failed["reason"] == json.dumps(FORMULA)
    for export in tmp_path.glob("out.*"):
        with pytest.raises(InputError, match="holds a verification"):
            command("import", export)


def test_no_export_replaces_a_stored_verification(store, command, tmp_path, monkeypatch):
    monkeypatch.setattr("attncore.store.runs.EXAMPLES", tmp_path / "examples")
    run = save(store, together(dense(), {"naive": 1}))
    others = [save_verification(Store(tmp_path / name)) for name in ("examples", "other")]
    damaged = save_verification(store, "damaged").path
    damaged.write_bytes(b"cut short")
    targets = [damaged, *(each.path for each in (save_verification(store), *others))]
    before = [target.read_bytes() for target in targets]
    for exported in ("mine", run.id):
        for target in (*targets, store.root / "trials" / "new.parquet"):
            with pytest.raises(InputError, match="stored run or verification"):
                command("export", exported, "--out", target)
    assert [target.read_bytes() for target in targets] == before
    with pytest.raises(InputError, match="export them apart"):
        command("export", "mine", run.id, "--out", tmp_path / "both.csv")


def test_a_deleted_verification_comes_back_with_its_log(store):
    mine = save_verification(store)
    with trials.writing(store, "mine"), pytest.raises(InputError, match="still being measured"):
        trash.move_to_trash(store, mine)
    store.log_path("mine").write_text("printed")
    trash.move_to_trash(store, mine)
    assert not (mine.path.exists() or store.log_path("mine").exists())
    [deleted] = trash.list_trash(store)
    trash.restore(store, deleted)
    assert trials.find_saved(store, "mine") == mine
    assert store.log_path("mine").read_text() == "printed"


def test_a_shipped_verification_cannot_be_deleted(store, tmp_path):
    save_verification(Store(tmp_path / "examples"))
    store.examples = tmp_path / "examples"
    with pytest.raises(InputError, match="cannot be deleted"):
        trash.move_to_trash(store, trials.find_saved(store, "mine"))
