"""How the store's time and memory grow with rows and with runs: python benchmarks/store_scaling.py

The rows are copies of the shipped examples under new ids, in a temporary folder.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import pyarrow as pa

from attncore.analysis.speedups import with_speedups
from attncore.store.cache import Cache
from attncore.store.parquet import encode
from attncore.store.runs import Store

SIZES = ((10, 1_000), (10, 10_000), (100, 100), (1_000, 100))  # runs, and rows in each


def fill(folder: Path, runs: int, rows: int) -> None:
    examples = pa.concat_tables(run.table() for run in Store(folder).list().runs)
    for number in range(runs):
        at = [(number * rows + i) % len(examples) for i in range(rows)]
        table = examples.take(at).set_column(0, "run_id", pa.repeat(f"run-{number}", rows))
        (folder / f"run-{number}.parquet").write_bytes(encode(table))


def measure(folder: Path) -> dict[str, float]:
    def peak_mb() -> float:
        unit = 2**20 if sys.platform == "darwin" else 2**10
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit

    store, before_mb, marks = Store(folder), peak_mb(), [time.perf_counter()]
    runs = [run for run in store.list().runs if run.origin == "measured"]
    marks.append(time.perf_counter())
    first = runs[0].frame().head(100).groupby("case_id")["cache_key"].agg(list)
    Cache(store).find({str(case): keys for case, keys in first.items()})
    marks.append(time.perf_counter())
    with_speedups(pa.concat_tables(run.table() for run in runs).to_pandas())
    marks.append(time.perf_counter())
    steps = ("list s", "cache lookup s", "read and rate all s")
    seconds = {step: marks[i + 1] - marks[i] for i, step in enumerate(steps)}
    return seconds | {"added MB": peak_mb() - before_mb}


def main() -> None:
    lines = []
    for runs, rows in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            # Each step in a process of its own, for cold caches and a clean peak.
            subprocess.run([sys.executable, __file__, folder, str(runs), str(rows)], check=True)
            found = json.loads(subprocess.check_output([sys.executable, __file__, folder]))
        lines.append({"runs": runs, "rows": runs * rows} | found)
    print(pd.DataFrame(lines).round(2).to_string(index=False))


if __name__ == "__main__":
    if len(sys.argv) == 4:
        fill(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
    elif len(sys.argv) == 2:
        print(json.dumps(measure(Path(sys.argv[1]))))
    else:
        main()
