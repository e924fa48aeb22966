"""The columns of a results file. docs/results.md says what each one means."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

import pyarrow as pa

from attncore.cases.case import Case
from attncore.cases.describe import cross
from attncore.cases.work import bytes_moved, flops

FORMAT_VERSION = 1
FAILURES = ("wrong", "crashed", "timeout")
TENSORS = ("out", "dq", "dk", "dv")

Row = dict[str, Any]

_TEXT, _INT, _REAL, _FLAG = pa.string(), pa.int64(), pa.float64(), pa.bool_()
_TIME = pa.timestamp("us", tz="UTC")
_TRIPLES = ("canvas", "tile", "tile_window")


def _all(kind: pa.DataType, names: str) -> dict[str, pa.DataType]:
    return dict.fromkeys(names.split(), kind)


_CASE = {
    **_all(_TEXT, "workload phase dtype"),
    **_all(_INT, "batch seq_len kv_len heads_q heads_kv head_dim"),
    "causal": _FLAG,
    "window": _INT,
    "dropout": _REAL,
    "row_pad": _INT,
    "packed_qkv": _FLAG,
    "lengths": pa.list_(_INT),
    **_all(_INT, "min_len page_size"),
    **_all(_TEXT, "page_order canvas tile tile_window"),
    **_all(_INT, "text_len text_slots"),
    "inputs": _TEXT,
    "seed": _INT,
    "tensors_sha256": _TEXT,
}
CASE_COLUMNS = tuple(_CASE)

SCHEMA = pa.schema(
    {
        **_all(_TEXT, "run_id suite label case_id backend backend_version device"),
        **_CASE,
        **_all(_TEXT, "status reason note detail baseline baseline_note"),
        # work and time
        **_all(_INT, "flops bytes"),
        **_all(_REAL, "device_us device_low_us device_high_us call_us call_low_us call_high_us"),
        **_all(pa.list_(_REAL), "device_samples_us call_samples_us"),
        "converged": _FLAG,
        "timing_method": _TEXT,
        "kernels": pa.list_(_TEXT),
        "kernels_us": pa.list_(_REAL),
        **_all(_REAL, "setup_ms plan_us wall_ms"),
        **_all(_INT, "peak_bytes input_bytes"),
        # correctness
        **_all(_REAL, "rel_error max_abs_error max_abs_diff"),
        **{f"{name}_{part}": _REAL for name in TENSORS for part in ("rel_error", "rel_bound")},
        "coverage": _REAL,
        **_all(_TEXT, "checks error_map"),
        # the machine
        **_all(_TEXT, "device_type capability driver cuda torch cudnn triton python"),
        **_all(_INT, "device_memory_bytes cpu_threads sm_clock_mhz memory_clock_mhz"),
        "throttle_reasons": _TEXT,
        "other_processes": _INT,
        **_all(_REAL, "ceiling_tflops ceiling_read_gbps ceiling_copy_gbps"),
        # bookkeeping
        **_all(_TEXT, "measurement_id sitting_id request_id cache_key attncore_version"),
        **_all(_TIME, "measured_at run_started_at"),
        **_all(_INT, "method_version format_version"),
    }
)


def to_table(rows: Sequence[Row]) -> pa.Table:
    if strays := {name for row in rows for name in row} - set(SCHEMA.names):
        raise KeyError(f"not columns of a results file: {sorted(strays)}")
    return pa.Table.from_pylist([row | {"format_version": FORMAT_VERSION} for row in rows], SCHEMA)


def case_columns(case: Case) -> Row:
    row = case.to_json()
    row["heads_q"], row["heads_kv"] = row.pop("heads")
    row |= {name: row[name] and cross(row[name]) for name in _TRIPLES}
    if case.workload != "decode":
        row |= {"page_size": None, "page_order": None}
    if case.workload != "video":
        row |= {"text_len": None, "text_slots": None}
    work = {"flops": flops(case), "bytes": bytes_moved(case)}
    return row | {"case_id": case.id} | {k: v if v < 2**63 else None for k, v in work.items()}


def case_of(row: Mapping[Any, Any]) -> Case:
    """The case of a stored row, which may be a DataFrame's: NaN for nothing, 4.0 for 4."""
    given: dict[str, Any] = {"heads": (int(row["heads_q"]), int(row["heads_kv"]))}
    for name in (field.name for field in fields(Case) if field.name != "heads"):
        value: Any = row.get(name)
        if name == "lengths":
            given[name] = tuple(map(int, value)) if hasattr(value, "__len__") else None
        elif str(value) in ("None", "nan", "<NA>"):
            continue
        elif name in _TRIPLES:
            given[name] = tuple(map(int, str(value).split("x")))
        else:
            given[name] = {_TEXT: str, _INT: int, _REAL: float, _FLAG: bool}[_CASE[name]](value)
    return Case(**given)
