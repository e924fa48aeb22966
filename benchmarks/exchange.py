"""How long exports take, how large they are, and how long they take to import again.

    python benchmarks/exchange.py [ROWS ...]

The rows are those of the shipped `serving` run, repeated with new seeds.
"""

import sys
import tempfile
import time

import pyarrow as pa

from attncore.exchange.export import export_runs
from attncore.exchange.importing import read_results
from attncore.store.run_file import Run
from attncore.store.runs import Store


def run_of(store: Store, rows: int) -> Run:
    example = next(run for run in store.list().runs if run.suite == "serving").table()
    table = example.take([n % len(example) for n in range(rows)])
    copies = [n // len(example) for n in range(rows)]
    ids = table["case_id"].to_pylist()
    changed = {
        "run_id": [f"rows-{rows}"] * rows,
        "seed": copies,
        "case_id": [f"{n:04x}{old[4:]}" for n, old in zip(copies, ids, strict=True)],
    }
    for name, values in changed.items():
        table = table.set_column(table.column_names.index(name), name, pa.array(values))
    return store.add(table)


def main() -> None:
    print("| rows | type | export | size | import |\n|---|---|---|---|---|")
    for rows in map(int, sys.argv[1:] or ("10000", "100000")):
        with tempfile.TemporaryDirectory() as folder:
            run = run_of(Store(folder), rows)
            for kind in ("parquet", "csv", "xlsx"):
                began = time.perf_counter()
                content = export_runs([run], kind)
                written = time.perf_counter()
                assert len(read_results(content, f"run.{kind}").table) == rows
                print(
                    f"| {rows:,} | {kind} | {written - began:.1f} s | {len(content) / 1e6:.1f} MB "
                    f"| {time.perf_counter() - written:.1f} s |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
