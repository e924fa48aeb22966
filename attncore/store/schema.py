"""The columns of a results file. docs/results.md says what each one means."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from attncore.cases.case import FIELDS, Case
from attncore.cases.describe import cross
from attncore.cases.parsers import triples
from attncore.cases.work import bytes_moved, flops
from attncore.intervals import converged, median_interval
from attncore.result import TENSOR_NAMES, Result

FORMAT_VERSION = 1

Row = dict[str, Any]

_TEXT, _INT, _REAL, _FLAG = pa.string(), pa.int64(), pa.float64(), pa.bool_()
_TIME = pa.timestamp("us", tz="UTC")
_NOTHING = ("None", "nan", "<NA>")
# For each kind of field, its column's type, and how to read a value of that column.
_KINDS: dict[str, tuple[pa.DataType, Any]] = {
    "text": (_TEXT, str),
    "int": (_INT, int),
    "real": (_REAL, float),
    "flag": (_FLAG, bool),
    "triple": (_TEXT, lambda text: tuple(map(int, str(text).split("x")))),
    "triples": (_TEXT, triples),
    "ints": (pa.list_(_INT), lambda numbers: tuple(map(int, numbers))),
}


def _all(kind: pa.DataType, names: str) -> dict[str, pa.DataType]:
    return dict.fromkeys(names.split(), kind)


_CASE = {
    column: _INT if name == "heads" else _KINDS[field.kind][0]
    for name, field in FIELDS.items()
    for column in (("heads_q", "heads_kv") if name == "heads" else (name,))
}
CASE_COLUMNS = tuple(_CASE)

SCHEMA = pa.schema(
    {
        **_all(_TEXT, "run_id suite label case_id backend backend_version device"),
        **_CASE,
        **_all(_TEXT, "status precision reason note settings detail baseline baseline_note"),
        **_all(_TEXT, "bug bug_link"),
        # work and time
        **_all(_INT, "flops bytes"),
        **_all(_REAL, "device_us device_low_us device_high_us call_us call_low_us call_high_us"),
        **_all(pa.list_(_REAL), "device_samples_us call_samples_us"),
        "converged": _FLAG,
        "timing_method": _TEXT,
        "kernels": pa.list_(_TEXT),
        "kernels_us": pa.list_(_REAL),
        **_all(_INT, "registers shared_bytes"),
        "occupancy": _REAL,
        **_all(_REAL, "setup_ms plan_us wall_ms"),
        **_all(_INT, "peak_bytes input_bytes"),
        # correctness
        **_all(_REAL, "rel_error max_abs_error max_abs_diff full_attention_error"),
        **{f"{name}_{part}": _REAL for name in TENSOR_NAMES for part in ("rel_error", "rel_bound")},
        "coverage": _REAL,
        **_all(_FLAG, "repeatable batch_invariant_result"),
        **_all(_TEXT, "checks error_map"),
        # the machine
        **_all(_TEXT, "device_type capability driver cuda torch cudnn triton python"),
        **_all(_INT, "device_memory_bytes cpu_threads sm_clock_mhz memory_clock_mhz"),
        "throttle_reasons": _TEXT,
        "other_processes": _INT,
        **_all(_REAL, "ceiling_tflops ceiling_read_gbps ceiling_copy_gbps ceiling_launch_us"),
        # bookkeeping
        **_all(_TEXT, "measurement_id sitting_id request_id cache_key attncore_version"),
        **_all(_FLAG, "forced unfinished"),
        **_all(_TIME, "measured_at run_started_at"),
        **_all(_INT, "method_version format_version"),
    }
)
_BULKY = ("device_samples_us", "call_samples_us", "kernels", "kernels_us", "detail", "error_map")
BRIEF_COLUMNS = [name for name in SCHEMA.names if name not in _BULKY]


def to_table(rows: Sequence[Row]) -> pa.Table:
    if strays := {name for row in rows for name in row} - set(SCHEMA.names):
        raise KeyError(f"not columns of a results file: {sorted(strays)}")
    return pa.Table.from_pylist([row | {"format_version": FORMAT_VERSION} for row in rows], SCHEMA)


def case_columns(case: Case) -> Row:
    row = case.to_json()
    row["heads_q"], row["heads_kv"] = row.pop("heads")
    for name, field in FIELDS.items():
        if field.blank_elsewhere and case.workload not in field.workloads:
            row[name] = None
        elif field.kind == "triple" and row[name]:
            row[name] = cross(row[name])
        elif field.kind == "triples" and row[name]:
            row[name] = ",".join(map(cross, row[name]))
    work = {"flops": flops(case), "bytes": bytes_moved(case)}
    return row | {"case_id": case.id} | {k: v if v < 2**63 else None for k, v in work.items()}


def result_columns(result: Result) -> Row:
    """A field of a result, or of one of its parts, goes in the column of its name."""
    accuracy, timing = result.accuracy, result.timing
    row = vars(result) | vars(accuracy) | vars(timing) | vars(result.device)
    for name in ("accuracy", "timing", "device", "rel_errors", "rel_bounds"):
        del row[name]
    row["status"], row["timing_method"] = str(result.status), row.pop("method")
    row["settings"] = json.dumps(result.settings) if result.settings else None
    row["rel_error"] = accuracy.rel_errors.get("out")
    for name, error in accuracy.rel_errors.items():
        row |= {f"{name}_rel_error": error, f"{name}_rel_bound": accuracy.rel_bounds[name]}
    if timing.method:
        row["converged"] = converged(timing.device_samples_us)
    for clock in ("device", "call"):
        if samples := row.pop(f"{clock}_samples_us"):
            names = (f"{clock}{part}_us" for part in ("", "_low", "_high", "_samples"))
            row |= dict(zip(names, (*median_interval(samples), samples), strict=True))
    return row


def case_of(row: Mapping[Any, Any]) -> Case:
    """The case of a stored row, which may be a DataFrame's: NaN for nothing, 4.0 for 4."""
    given: dict[str, Any] = {"heads": (int(row["heads_q"]), int(row["heads_kv"]))}
    for name, field in FIELDS.items():
        value: Any = row.get(name)
        if name != "heads" and (hasattr(value, "__len__") or str(value) not in _NOTHING):
            given[name] = _KINDS[field.kind][1](value)
    return Case(**given)
