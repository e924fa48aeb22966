"""Made-up results with known answers, for tests of what reads results."""

import uuid
from datetime import UTC, datetime

from attncore.analysis.views import View, load_frame
from attncore.cases.build import make_case
from attncore.exchange.foreign.hints import Hints
from attncore.exchange.importing import add_results, read_results
from attncore.files import write_atomically
from attncore.report.charts.chart import Controls
from attncore.store.parquet import encode
from attncore.store.schema import case_columns, to_table

WHEN = datetime(2026, 1, 2, 3, 4, 5, 678, UTC)
HOSTILE = "=1+1 <img src=x onerror=window.ran=1> **b** [l](x.invalid) $(touch ran) '\"</script>"
VIDEO = {"workload": "video", "canvas": (12, 48, 80), "tile": (6, 8, 8), "text_len": 256}


def result(backend, time_us, status="ok", columns=None, **fields):
    """One row. `fields` are the case's, and `columns` replace the row's."""
    needed = {"heads": 8, "head_dim": 64}
    needed |= {"seq_len": 1024} if fields.get("workload", "dense") in ("dense", "varlen") else {}
    row = case_columns(make_case(needed | fields)) | {
        "backend": backend,
        "status": status,
        "device": "Test GPU",
        "device_type": "cuda",
        "capability": "9.0",
        "baseline": "naive",
        "measurement_id": uuid.uuid4().hex[:16],
        "measured_at": WHEN,
        "reason": None if status == "ok" else f"it is {status}",
    }
    if time_us:
        for clock in ("device", "call"):
            row |= {f"{clock}_us": time_us, f"{clock}_samples_us": [time_us] * 6}
            row |= {f"{clock}_low_us": time_us * 0.995, f"{clock}_high_us": time_us * 1.005}
        row |= {"timing_method": "graph", "converged": True, "peak_bytes": 2**20}
        row |= {"kernels": [f"{backend}_kernel"], "kernels_us": [time_us]}
        row |= {"ceiling_tflops": 800.0, "ceiling_read_gbps": 4400.0, "ceiling_copy_gbps": 4200.0}
        row |= {"out_rel_error": 0.5 if status == "wrong" else 3e-4, "out_rel_bound": 1e-3}
    return row | (columns or {})


def sweep():
    """Every workload. flash2 takes half of naive's time, and mine.attention is once wrong."""
    cases = [{"seq_len": n, "phase": p} for n in (512, 1024, 4096) for p in ("fwd", "bwd")]
    cases += [{"workload": "varlen", "lengths": [5, 0, 90]}]
    cases += [{"workload": "decode", "kv_len": n, "batch": b} for n in (64, 2048) for b in (1, 16)]
    cases += [VIDEO | {"tile_window": window} for window in ((2, 6, 10), (2, 6, 1))]
    rows = []
    for n, case in enumerate(cases, 1):
        rows += [result("naive", 200.0 * n, **case), result("flash2", 100.0 * n, **case)]
        rows.append(result("flash3", None, "unavailable", **case))
    error_map = (
        '{"tensor": "out", "slot_step": 256, "head_step": 4, "ratio": [[0.2, 90], [null, 1]]}'
    )
    return [*rows, result("mine.attention", 1.0, "wrong", {"error_map": error_map}, seq_len=512)]


def save(store, rows, run_id="run-1", **columns):
    shared = {"run_id": run_id, "suite": "made-up", "run_started_at": WHEN} | columns
    table = to_table([row | shared for row in rows])
    write_atomically(store.root / f"{run_id}.parquet", encode(table))
    return store.find(run_id)


def import_results(store, content, filename, *hints):
    return add_results(store, read_results(content, filename, Hints(*hints)).table)


def view_of(store, rows, **options):
    return View.of(load_frame([save(store, rows, uuid.uuid4().hex)]), **options)


def draw(chart, view, **choices):
    return chart.draw(view, Controls.answering(choices))


def facts(found):
    """Caveats' facts, by their kind."""
    return {caveat.kind: caveat.facts for caveat in found}
