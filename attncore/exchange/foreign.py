"""The tables that ad-hoc timing scripts save, as `unchecked` rows.

Their times come from a Python loop, so they are `call_us`. Their rates are ignored, since scripts
count FLOPs in many ways, some of them wrong.
"""

import hashlib
import json
import re
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from attncore.cases.case import ITEM_BYTES, Case
from attncore.cases.shapes import SHAPE_COLUMNS, case_of_row, refuse_unknown_columns
from attncore.cases.tables import Table, spellings
from attncore.errors import InputError
from attncore.store.schema import Row, case_columns, to_table

_ALIASES = {
    "time_ms": "ms latency_ms",
    "fwd_ms": "forward_ms fwd_time_ms",
    "bwd_ms": "backward_ms bwd_time_ms",
    "total_ms": "fwd_bwd_ms total_time_ms",
    "peak_mem_mb": "peak_memory_mb mem_mb memory_mb peak_mem_mib",
    "tflops": "tflops/s",
    "backend": "provider impl implementation kernel",
    "device": "gpu",
}
FOREIGN_COLUMNS = SHAPE_COLUMNS | spellings(_ALIASES)
_PHASE_OF = {"time_ms": None, "fwd_ms": "fwd", "bwd_ms": "bwd", "total_ms": "fwd_bwd"}
_NOTHING = ("nan", "n/a", "na", "none", "null", "-", "–")


def foreign_results(table: Table, filename: str, backend: str = "", device: str = "") -> pa.Table:
    refuse_unknown_columns(table, filename)
    if not _PHASE_OF.keys() & table.columns.keys():
        raise InputError(f"{filename}: found no column of times, such as time(ms) or fwd_ms")
    numbers = [c.get(name) for _, c in table.rows for name in (*_PHASE_OF, "peak_mem_mb", "tflops")]
    commas = any(re.fullmatch(r"\d+,(\d\d?|\d{4,})|0,\d+", str(cell)) for cell in numbers)
    rows = []
    seen: dict[tuple[str, ...], int] = {}
    for number, cells in table.rows:
        shared = {"backend": str(cells.get("backend") or backend or "imported")}
        shared["device"] = str(cells.get("device") or device or "unknown device")
        for row in _rows(table, number, cells, filename, commas):
            key = (row["case_id"], *shared.values())
            if key in seen:
                raise InputError(f"{filename}: rows {seen[key]} and {number} time the same case")
            seen[key] = number
            rows.append(row | shared)
    if not rows:
        raise InputError(f"{filename}: no row has a time")
    # The same numbers are the same run, however the file was saved.
    digest = hashlib.sha256(json.dumps(rows, sort_keys=True).encode()).hexdigest()[:12]
    run = {"run_id": f"imported-{digest}", "suite": Path(filename).stem}
    return to_table([row | run | {"measurement_id": f"{digest}-{n}"} for n, row in enumerate(rows)])


def _rows(
    table: Table, number: int, cells: dict[str, object], filename: str, commas: bool
) -> list[Row]:
    def amount(name: str, unit: str) -> float | None:
        try:
            return _amount(cells.get(name), unit, commas)
        except InputError as error:
            where = f"{filename}, row {number}, column {table.columns[name]!r}"
            raise InputError(f"{where}: {error}") from None

    case = case_of_row(table, number, cells, filename)
    assumed = [] if "dtype" in cells else [f"the table gives no dtype, so {case.dtype} is assumed"]
    rows: list[Row] = []
    for name, phase in _PHASE_OF.items():
        out_of_memory = str(cells.get(name)).lower() == "oom"
        time_ms = None if out_of_memory else amount(name, "ms")
        if not (out_of_memory or time_ms):
            continue
        row = case_columns(replace(case, phase=phase or case.phase))
        row["status"] = "oom" if out_of_memory else "unchecked"
        notes = list(assumed)
        if time_ms and not rows and (peak_mib := amount("peak_mem_mb", "mi?b")):
            above = round(peak_mib * 2**20) - _input_bytes(case)
            row |= {"input_bytes": _input_bytes(case), "peak_bytes": above if above >= 0 else None}
            notes.append("memory is the table's peak less Q, K and V, of a phase it does not name")
        call_us = time_ms and round(1e3 * time_ms, 6)
        rows.append(row | {"call_us": call_us, "note": "; ".join(notes) or None})
    return rows


def _amount(cell: object, unit: str, decimal_commas: bool) -> float | None:
    text = re.sub(rf"\s*{unit}$", "", str(cell).strip().lower())
    if text in _NOTHING:
        return None
    if isinstance(cell, str):
        text = re.sub(r"(?<=\d)['’ \u00a0\u202f](?=\d{3})", "", text)
        if re.fullmatch(rf"[1-9]\d{{0,2}}{'[.]' if decimal_commas else ','}\d{{3}}", text):
            raise InputError(f"{cell!r} is ambiguous: its mark may be decimal, or group thousands")
        if grouped := re.fullmatch(r"[1-9]\d{0,2}([.,])\d{3}(?:\1\d{3})*(?!\1)[.,]\d+", text):
            text = text.replace(grouped[1], "")
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        raise InputError(f"{cell!r} is not a number") from None
    if not 0 < value < 1e12:
        raise InputError(f"{cell!r} must be above 0 and finite")
    return value


def _input_bytes(case: Case) -> int:
    vectors = case.batch * (case.seq_len * case.heads_q + 2 * case.kv_len * case.heads_kv)
    return vectors * case.head_dim * ITEM_BYTES[case.dtype]
