"""What is known about one backend on one case. `store.schema` flattens it into a row."""

from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any

METHOD_VERSION = 1  # raise it when a change in measuring makes new numbers unlike the old
# Every case without a score_mod gets these. A pass that lacks one is from an older release.
USUAL_CHECKS = (
    *("float64 reference", "repeated calls", "fresh inputs"),
    *("mask probe", "peaked scores", "cancelling values"),
)
# The results that are compared, by their prefix among a row's columns.
TENSOR_NAMES = {
    "out": "output",
    "lse": "log-sum-exp",
    "dq": "dQ",
    "dk": "dK",
    "dv": "dV",
    "dsinks": "dSinks",
}


class Status(StrEnum):
    """docs/results.md says what each means."""

    OK = "ok"
    APPROXIMATE = "approximate"
    WRONG = "wrong"
    UNSUPPORTED = "unsupported"
    UNAVAILABLE = "unavailable"
    OOM = "oom"
    TIMEOUT = "timeout"
    CRASHED = "crashed"
    UNCHECKED = "unchecked"


PASSED = (Status.OK, Status.APPROXIMATE)
CHARTED = (*PASSED, Status.UNCHECKED)
NOT_RUN = (Status.UNSUPPORTED, Status.UNAVAILABLE)
FAILURES = (Status.WRONG, Status.CRASHED, Status.TIMEOUT)


@dataclass
class Accuracy:
    """Errors against the reference. The dicts have "out" and, after backward, each gradient."""

    rel_errors: dict[str, float] = field(default_factory=dict)
    rel_bounds: dict[str, float] = field(default_factory=dict)
    max_abs_error: float | None = None
    max_abs_diff: float | None = None  # from the baseline's output
    full_attention_error: float | None = None  # what a sparse window loses, on real tensors
    coverage: float | None = None
    repeatable: bool | None = None  # further calls gave the very same bits
    batch_invariant_result: bool | None = None  # so did a request in another batch
    checks: str | None = None
    error_map: str | None = None

    def add_errors(self, later: "Accuracy") -> None:
        """Takes a later check's errors and bounds, for the tensors that have none yet."""
        self.rel_errors = later.rel_errors | self.rel_errors
        self.rel_bounds = later.rel_bounds | self.rel_bounds


@dataclass
class Timing:
    """The samples of both clocks, and what else timing found. Empty if it was not timed."""

    device_samples_us: list[float] = field(default_factory=list)
    call_samples_us: list[float] = field(default_factory=list)
    method: str | None = None
    kernels: list[str] | None = None
    kernels_us: list[float] | None = None
    # Of the kernel that ran longest.
    registers: int | None = None
    shared_bytes: int | None = None
    occupancy: float | None = None
    plan_us: float | None = None
    peak_bytes: int | None = None


@dataclass
class DeviceState:
    """The device while the result was measured."""

    sm_clock_mhz: int | None = None
    memory_clock_mhz: int | None = None
    throttle_reasons: str | None = None
    other_processes: int | None = None
    ceiling_tflops: float | None = None
    ceiling_read_gbps: float | None = None
    ceiling_copy_gbps: float | None = None
    ceiling_launch_us: float | None = None


@dataclass
class Result:
    status: Status = Status.UNCHECKED
    reason: str | None = None
    detail: str | None = None  # a traceback, and what the backend printed
    precision: str | None = None  # "fp8" or "int8", if it declares such arithmetic
    backend_version: str | None = None
    note: str | None = None  # for people; code reads `settings`
    settings: dict[str, Any] = field(default_factory=dict)  # what the adapter chose
    setup_ms: float | None = None
    wall_ms: float | None = None
    input_bytes: int | None = None
    accuracy: Accuracy = field(default_factory=Accuracy)
    timing: Timing = field(default_factory=Timing)
    device: DeviceState = field(default_factory=DeviceState)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Result":
        parts: dict[str, Any] = {
            "status": Status(data["status"]),
            "accuracy": Accuracy(**data["accuracy"]),
            "timing": Timing(**data["timing"]),
            "device": DeviceState(**data["device"]),
        }
        return cls(**data | parts)
