from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from attncore.cases.build import make_case
from attncore.errors import InputError
from attncore.store.schema import case_columns
from attncore.store.writer import RunWriter

ROW = case_columns(make_case({"seq_len": 8, "heads": 1, "head_dim": 8}))
ROW |= {"backend": "naive", "status": "ok", "measurement_id": "m"}


def write(store, suite="mine", **columns):
    writer = RunWriter(store, suite, {})
    writer.append([ROW | columns])
    return writer.finish()


def own(store):
    return [run for run in store.list().runs if run.origin != "example"]


def rewrite(run, **columns):
    table = pq.read_table(run.path).to_pydict() | {k: [v] for k, v in columns.items()}
    pq.write_table(pa.table(table), run.path)


def test_damaged_and_foreign_files_are_named_and_the_rest_open(store):
    good = write(store)
    (store.root / "cut.parquet").write_bytes(good.path.read_bytes()[:-100])
    (store.root / "empty.parquet").touch()
    pq.write_table(pa.table({"x": [1]}), store.root / "foreign.parquet")
    assert own(store) == [good]
    assert [sentence.split()[0] for sentence in store.list().skipped] == [
        "cut.parquet",
        "empty.parquet",
        "foreign.parquet",
    ]


def test_a_newer_format_asks_for_an_upgrade(store):
    run = write(store)
    rewrite(run, format_version=2)
    with pytest.raises(InputError, match=r"format 2.*upgrade attncore"):
        store.find(run.path)


def test_unknown_columns_and_statuses_are_kept(store):
    run = write(store)
    rewrite(run, status="flaky", energy_j=1.5)
    (row,) = store.find(run.id).frame().to_dict("records")
    assert (row["status"], row["energy_j"]) == ("flaky", 1.5)


def test_concurrent_writers_lose_nothing(store):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: write(store, measurement_id=str(n)), range(24)))
    assert {run.frame()["measurement_id"][0] for run in own(store)} == set(map(str, range(24)))


def test_names_from_anywhere_stay_inside_the_folder(store):
    run = write(store, suite="../../etc/pass wd")
    rewrite(run, run_id="../../escaped")
    table = store.find(run.path).table()
    store.delete(run)
    assert run.path.parent == store.root
    assert store.add(table).path == store.root / "imported" / "escaped.parquet"


def test_a_label_leaves_the_file_as_it_was(store):
    run = write(store)
    before = run.path.read_bytes()
    store.set_label(run, "v2")
    assert store.find(run.id).frame()["label"][0] == "v2"
    assert run.path.read_bytes() == before


@pytest.mark.parametrize(
    ("detail", "stored"),
    [
        ('File "/home/ada/my work/k.py", line 3', 'File ".../k.py", line 3'),
        ("nvcc -I/opt/ada/include -c /data/ada/k.cu", "nvcc -I.../include -c .../k.cu"),
        ("scaled by 1 / (1 - p), H32/8, and/or", "scaled by 1 / (1 - p), H32/8, and/or"),
    ],
)
def test_stored_text_has_no_folders(store, detail, stored):
    assert write(store, detail=detail).frame()["detail"][0] == stored
