"""What happened when a real engine was started: one row for each setting and traffic.

results/trials/ID.parquet   the trials of one `advise --verify`
"""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from datetime import datetime
from pathlib import Path

import pyarrow as pa
from filelock import FileLock, Timeout

from attncore.anonymous import anonymous_row
from attncore.errors import InputError, reporting_os_errors
from attncore.files import write_atomically
from attncore.intervals import median_interval
from attncore.paths import PACKAGE
from attncore.store import parquet
from attncore.store.run_file import Origin, Run
from attncore.store.runs import Store

FORMAT_VERSION = 1
METHOD_VERSION = 2  # raise it when a change in how traffic is served makes new figures unlike old
_MOST_IDLE_SHARE = 0.1  # the gaps between the kernels of an engine that never waits take less


@dataclass(frozen=True)
class Trial:
    """docs/verify.md describes the fields, which are also the file's columns."""

    verification_id: str
    measured_at: datetime
    model: str
    traffic: str
    subject_id: str  # its question's
    engine: str
    engine_version: str
    setting: str
    flags: str
    kv_dtype: str | None
    tensor_parallel: int
    device: str
    capability: str
    driver: str
    code_id: str  # a hash of our kernels, if the setting runs them
    status: str  # ok, crashed, oom or timeout
    reason: str | None = None
    device_memory_bytes: int | None = None
    torch: str | None = None
    start_s: float | None = None
    cache_tokens: int | None = None
    batch: int | None = None
    tokens_per_s_samples: Sequence[float] = ()
    ttft_ms: float | None = None
    tpot_ms: float | None = None
    decode_batches: Sequence[int] = ()
    decode_step_ms: Sequence[float] = ()
    decode_attention_ms: Sequence[float] = ()
    kernels: Sequence[str] = ()
    method_version: int = METHOD_VERSION
    decode_busy_ms: Sequence[float] = ()
    busy_share: float | None = None

    @property
    def tokens_per_s(self) -> float | None:
        return median_interval(self.tokens_per_s_samples)[0] if self.tokens_per_s_samples else None

    def throughput_over(self, rival: "Trial") -> float:
        assert self.tokens_per_s and rival.tokens_per_s
        return self.tokens_per_s / rival.tokens_per_s

    @property
    def attention_share(self) -> float | None:
        """Of a decode step of the largest batch."""
        if not self.decode_step_ms:
            return None
        return self.decode_attention_ms[-1] / self.decode_step_ms[-1]

    @property
    def idle_share(self) -> float | None:
        """The part of the time with no kernel: while serving, or in that step if that is more."""
        busy = [] if self.busy_share is None else [self.busy_share]
        if self.decode_busy_ms:
            busy.append(self.decode_busy_ms[-1] / self.decode_step_ms[-1])
        return max(1 - min(busy), 0) if busy else None

    @property
    def waited_for_the_host(self) -> bool:
        return (self.idle_share or 0) > _MOST_IDLE_SHARE

    @property
    def ran_other_kernels(self) -> bool:
        """Whether it ran another version of our kernels than the one here."""
        return self.code_id != code_id(self.setting)


def code_id(setting: str) -> str:
    """A hash of the code of ours that a setting runs, or empty if it runs none."""
    if setting != "ATTNCORE":
        return ""
    files = [*PACKAGE.glob("kernels/paged/*.py"), *PACKAGE.glob("integrations/vllm*.py")]
    files += [PACKAGE / "kernels" / f"{name}.py" for name in ("arguments", "fallback", "hopper")]
    code = "".join(file.read_text("utf-8") for file in sorted(files))
    return hashlib.sha256(code.encode()).hexdigest()[:16]


_TEXTS = """verification_id model traffic subject_id engine engine_version setting flags kv_dtype
device capability driver torch code_id status reason"""
_FLOAT_LISTS = "tokens_per_s_samples decode_step_ms decode_attention_ms decode_busy_ms"
_OPTIONAL_COLUMNS = {"device_memory_bytes", "decode_busy_ms", "busy_share"}
SCHEMA = pa.schema(
    dict.fromkeys(_TEXTS.split(), pa.string())
    | dict.fromkeys(("tensor_parallel", "cache_tokens", "batch", "method_version"), pa.int64())
    | {"device_memory_bytes": pa.int64()}
    | dict.fromkeys(("start_s", "ttft_ms", "tpot_ms", "busy_share"), pa.float64())
    | dict.fromkeys(_FLOAT_LISTS.split(), pa.list_(pa.float64()))
    | {"decode_batches": pa.list_(pa.int64()), "kernels": pa.list_(pa.string())}
    | {"measured_at": pa.timestamp("us", "UTC"), "trial_format_version": pa.int64()}
)


@dataclass(frozen=True)
class Verification:
    """The trials of one file."""

    path: Path
    origin: Origin
    trials: list[Trial]

    @property
    def id(self) -> str:
        return self.trials[0].verification_id


Saved = Run | Verification


def to_table(trials: Sequence[Trial]) -> pa.Table:
    version = {"trial_format_version": FORMAT_VERSION}
    return pa.Table.from_pylist([asdict(trial) | version for trial in trials], SCHEMA)


def save(store: Store, trials: Sequence[Trial]) -> None:
    """Writes the file of their verification anew."""
    path = store.root / "trials" / f"{trials[0].verification_id}.parquet"
    anonymous = [Trial(**anonymous_row(asdict(trial))) for trial in trials]
    with reporting_os_errors(f"cannot write to {path.parent}"):
        write_atomically(path, parquet.encode(to_table(anonymous)))


@contextmanager
def writing(store: Store, verification_id: str) -> Iterator[None]:
    """Keeps a verification from being deleted while its trials are being run."""
    path = _lock_path(store, verification_id)
    with reporting_os_errors(f"cannot save results in {store.root}"):
        lock = FileLock(path).acquire()
    try:
        with lock:
            yield
    finally:
        path.unlink(missing_ok=True)


def is_being_written(store: Store, verification: Verification) -> bool:
    if not (path := _lock_path(store, verification.id)).exists():
        return False
    with suppress(Timeout), FileLock(path, timeout=0):
        return False
    return True


def _lock_path(store: Store, verification_id: str) -> Path:
    return store.log_path(verification_id).with_suffix(".lock")


def read(path: Path, origin: Origin) -> Verification:
    rows = parquet.foreign_records(path, path.name)
    if not rows or not rows[0].keys() >= set(SCHEMA.names) - _OPTIONAL_COLUMNS:
        raise InputError(f"{path.name} does not hold attncore's trials of an engine")
    if rows[0]["trial_format_version"] > FORMAT_VERSION:
        raise InputError(f"{path.name} is in a later format: upgrade attncore to open it")
    names = Trial.__dataclass_fields__.keys() & rows[0].keys()
    return Verification(path, origin, [Trial(**{n: row[n] for n in names}) for row in rows])


def list_verifications(store: Store, examples: bool = True) -> tuple[list[Verification], list[str]]:
    """The user's, newest first, then the examples; and a sentence for each unreadable file."""
    folders: dict[Path, Origin] = {store.root: "measured"}
    if examples:
        folders[store.examples] = "example"
    found: dict[str, Verification] = {}
    unreadable = []
    for folder, origin in folders.items():
        for path in sorted(folder.glob("trials/[!.]*.parquet"), reverse=True):
            try:
                verification = read(path, origin)
                found.setdefault(verification.id, verification)
            except InputError as error:
                unreadable.append(str(error))
    return list(found.values()), unreadable


def find_saved(store: Store, reference: str) -> Saved:
    """A run, as `Store.find` gives it, or else a verification by its path or its id's start."""
    if (path := Path(reference)).is_file():
        is_verification = "trial_format_version" in parquet.column_names(path, path.name)
        return read(path, "file") if is_verification else store.find(path)
    runs = store.list().runs
    if not reference or any(reference == r.label or r.id.startswith(reference) for r in runs):
        return store.find(reference)
    verifications, unreadable = list_verifications(store)
    if damaged := [sentence for sentence in unreadable if sentence.startswith(reference)]:
        raise InputError(damaged[0])
    matches = [each for each in verifications if each.id.startswith(reference)]
    if len(matches) > 1:
        some = ", ".join(each.id for each in matches[:5])
        raise InputError(f"{len(matches)} verifications start with {reference!r}: {some}")
    return matches[0] if matches else store.find(reference)
