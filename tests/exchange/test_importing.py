import csv
import io
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from attncore.analysis.views import View, load_frame
from attncore.errors import InputError
from attncore.exchange.export import export_runs
from attncore.exchange.importing import read_results
from attncore.paths import EXAMPLES
from attncore.store.runs import Listing
from tests.store.test_compatibility import FORMAT_1
from tests.synthetic import import_results, save, sweep

TRAINING = """batch,heads,seq_len,dim,fwd_ms,bwd_ms,total_ms,peak_mem_mb,tflops,causal
2,16,2048,64,0.8,2.5,3.3,40.0,21.5,False
"""
GQA = """batch_size,total_q,total_kv,nheads_q,num_heads_kv,causal,dim,dtype,tflops,time(ms)
2,2048,2048,16,2,True,128,bfloat16,68.75,0.5
"""


def as_xlsx(text):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in csv.reader(io.StringIO(text)):
        book.active.append([float(cell) if cell[0].isdigit() else cell for cell in row])
    book.save(file)
    return file.getvalue()


def test_a_training_table_gets_true_rates_and_no_verdict(store):
    [run] = import_results(store, TRAINING.encode(), "old.csv", "flash2", "NVIDIA A100")
    rows = View.of(load_frame([run])).rows
    assert (run.origin, run.devices, run.backends) == ("imported", ("NVIDIA A100",), ("flash2",))
    assert dict(zip(rows["phase"], rows["call_us"], strict=True)) == {
        "fwd": 800,
        "bwd": 2500,
        "fwd_bwd": 3300,
    }
    assert set(rows["status"]) == {"unchecked"}
    assert rows[["device_us", "speedup"]].isna().all(axis=None)
    assert rows["tflops"][0] == pytest.approx(2 * 21.5, rel=0.01)
    assert rows["peak_bytes"][0] == (40 - 3 * 8) * 2**20
    assert "fp16 is assumed" in rows["note"][0]


def test_total_q_is_per_sequence():
    [row] = read_results(GQA.encode(), "old.csv").table.to_pylist()
    assert (row["batch"], row["seq_len"], row["heads_kv"], row["dtype"]) == (2, 2048, 2, "bf16")
    assert row["flops"] / row["call_us"] / 1e6 == pytest.approx(68.75, rel=1e-3)


@pytest.mark.parametrize("text", [TRAINING, GQA])
def test_the_same_table_saved_in_other_ways_is_the_same_run(store, text):
    european = "Timings\n\n" + text.replace(",", ";").replace(".", ",").upper()
    files = {
        "a.csv": text.encode(),
        "b.csv": european.replace("\n", "\r\n").encode("utf-16"),
        "c.json": json.dumps(list(csv.DictReader(io.StringIO(text)))).encode(),
        "d.xlsx": as_xlsx(text),
    }
    assert len({import_results(store, content, name)[0].id for name, content in files.items()}) == 1


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (TRAINING.replace("2.5", '"2,500"'), "t.csv", "row 2, column 'bwd_ms': '2,500' is ambig"),
        (TRAINING.replace("2.5", "2.5 s"), "t.csv", "row 2, column 'bwd_ms': .* not a number"),
        (TRAINING.replace("causal", "casual"), "t.csv", "did you mean 'causal'"),
        (TRAINING + TRAINING.splitlines()[1], "t.csv", "rows 2 and 3 time the same case"),
        ("batch,heads,seq_len,dim\n1,2,3,4", "t.csv", "no column of times"),
        ('{"batch": 1}', "t.json", "a list of objects"),
        ("PAR1 cut short", "t.parquet", "not a readable parquet file"),
    ],
)
def test_what_cannot_be_read_for_certain_is_refused(content, name, message):
    with pytest.raises(InputError, match=message):
        read_results(content.encode(), name)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2}, "upgrade attncore"),
        ({"device_us": "fast"}, "row 1, column 'device_us'"),
        ({"workload": "video"}, "canvas: missing"),
        ({"heads_q": None}, "column heads_q is missing"),
        ({"heads_kv": 0}, "column heads_kv cannot be 0"),
        ({"heads_kv": 3}, "8 query heads do not divide"),
        ({"label": "\ud800"}, "is not valid Unicode"),
    ],
)
def test_a_damaged_export_is_refused(store, change, message):
    first = json.loads(export_runs([save(store, sweep())], "json"))[0]
    with pytest.raises(InputError, match=message):
        read_results(json.dumps([first | change]).encode(), "x.json")


@pytest.mark.parametrize("column", ["heads_kv", "dtype", "seq_len", "workload"])
def test_a_results_file_without_a_size_is_named_and_spoils_no_other(store, column):
    whole = save(store, sweep())
    pq.write_table(whole.table().drop_columns(column), store.root / "cut.parquet")
    message = f"cut.parquet is damaged: column {column} is missing or empty"
    assert store.list(examples=False) == Listing([whole], {store.root / "cut.parquet": message})
    with pytest.raises(InputError, match=message):
        read_results((store.root / "cut.parquet").read_bytes(), "cut.parquet")


def test_every_shipped_run_can_be_imported(store):
    for path in (FORMAT_1, *EXAMPLES.glob("*.parquet")):
        assert len(read_results(path.read_bytes(), path.name).table) == store.find(path).rows


def test_sizes_at_their_limits():
    text = "batch,seq_len,heads,dim,fwd_ms,peak_mem_mb\n1M,16M,4096,4096,1,1\n"
    [row] = read_results(text.encode(), "t.csv").table.to_pylist()
    assert (row["batch"], row["call_us"], row["flops"]) == (2**20, 1000, None)


def test_the_inputs_memory_follows_vs_head_size():
    text = "batch,seq_len,heads,dim,head_dim_v,fwd_ms,peak_mem_mb\n1,1024,4,192,128,1,100\n"
    [row] = read_results(text.encode(), "t.csv").table.to_pylist()
    assert row["input_bytes"] == 1024 * 4 * (192 + 192 + 128) * 2


def test_two_ids_that_would_share_a_file_are_told_apart(store):
    table = save(store, sweep()).table()
    at = table.column_names.index("run_id")
    first, second = (
        table.set_column(at, "run_id", pa.array([name] * len(table))) for name in ("v1.0", "v1 0")
    )
    store.add(first)
    with pytest.raises(InputError, match=r"would replace v1\.0"):
        store.add(second)
