"""Everything about one result, in words."""

from attncore.analysis.roofline import limit_of
from attncore.report import units
from attncore.result import PASSED, TENSOR_NAMES
from attncore.store.schema import Row

_ENVIRONMENT = (
    *("device", "capability", "driver", "cuda", "torch", "cudnn", "triton", "python"),
    *("backend_version", "cpu_threads", "timing_method", "sm_clock_mhz", "memory_clock_mhz"),
    *("throttle_reasons", "other_processes", "run_id", "label", "measured_at"),
)


def clocks_of_result(row: Row) -> dict[str, str]:
    """Each clock's name. On a CPU the two are one."""
    return (
        {"device": "wall"} if row["timing_method"] == "wall" else {c: c for c in ("device", "call")}
    )


def result_facts(row: Row) -> list[tuple[str, str]]:
    facts = []
    for clock, name in clocks_of_result(row).items():
        median, low, high = (row[f"{clock}{part}_us"] for part in ("", "_low", "_high"))
        if median is not None:
            interval = f" (from {units.duration(low)} to {units.duration(high)})" if low else ""
            facts.append((f"{name} time", units.duration(median) + interval))
    if limit := limit_of(row):
        facts.append(("bound by", f"{limit.name}; it reaches {units.share(limit.reached)} of that"))
    if resources := resources_of(row):
        facts.append(("longest kernel", resources))
    if row["setup_ms"] is not None:
        facts.append(("setup and first call", units.duration(1e3 * row["setup_ms"])))
    if row["peak_bytes"] is not None:
        facts.append(("memory above inputs", units.memory(row["peak_bytes"])))
    for tensor, name in TENSOR_NAMES.items():
        error, bound = row[f"{tensor}_rel_error"], row[f"{tensor}_rel_bound"]
        if error is not None:
            facts.append((f"{name} error", f"{units.error(error)}, allowed {units.error(bound)}"))
    if row["full_attention_error"] is not None:
        facts.append(("distance from full attention", units.share(row["full_attention_error"])))
    if row["coverage"] is not None:
        compared = "rows compared" if row["phase"] == "fwd" else "rows of gradients compared"
        facts.append((compared, units.number(100 * row["coverage"], "%")))
    if row["checks"] and row["status"] in PASSED:  # they stop at the first failure
        facts.append(("checks", row["checks"]))
    return facts


def resources_of(row: Row) -> str:
    if not units.known(row["registers"]):
        return ""
    shared, occupancy = units.memory(row["shared_bytes"]), units.share(row["occupancy"])
    return f"{row['registers']:.0f} registers, {shared} shared, {occupancy} occupancy"


def environment_facts(row: Row) -> list[tuple[str, str]]:
    row = row | {"measured_at": row["measured_at"] and f"{row['measured_at']:%Y-%m-%d %H:%M} UTC"}
    return [(name, str(row[name])) for name in _ENVIRONMENT if row[name] not in (None, "")]


def result_cells(row: Row) -> list[str]:
    """For the terminal: both clocks, the speedup, rate, memory and error, and the limit."""
    lost, limit = row["full_attention_error"], limit_of(row)
    return [
        ("~" if row["converged"] is False else "") + units.duration(row["device_us"]),
        units.duration(row["call_us"]),
        units.times(row["speedup"]),
        units.number(row["tflops"]),
        units.memory(row["peak_bytes"]),
        units.error(row["rel_error"]),
        f"{units.share(limit.reached)} of {limit.name}" if limit else "–",
        *([f" {units.share(lost)} from full attention"] if units.known(lost) else []),
    ]
