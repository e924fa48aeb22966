"""One stored run: what its file says of it, and reading its rows, whole or in parts."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import pyarrow as pa
import pyarrow.compute as pc

from attncore.errors import InputError, reporting_os_errors
from attncore.result import NOT_RUN
from attncore.store.parquet import SIZE_COLUMNS, decode
from attncore.store.schema import SCHEMA

if TYPE_CHECKING:
    import pandas as pd


Origin = Literal["measured", "imported", "example", "file"]
_LISTED = ("suite", "label", "device", "device_type", "workload", "backend", "torch", "driver")


@dataclass(frozen=True)
class Run:
    id: str
    path: Path
    origin: Origin
    suite: str
    label: str
    first_label: str  # the one that it was started with
    started_at: datetime
    added_at: datetime  # when it reached this folder
    devices: tuple[str, ...]
    gpu_memory: tuple[tuple[str, int], ...]  # each GPU's name, and its bytes
    device_types: tuple[str, ...]
    workloads: tuple[str, ...]
    backends: tuple[str, ...]
    torch: tuple[str, ...]
    drivers: tuple[str, ...]
    statuses: tuple[tuple[str, int], ...]
    request_id: str | None
    forced: bool  # it ignored the cache
    finished: bool  # False if it is in progress or was cut short, here or where it came from
    stamp: tuple[int, int]  # changes whenever the rows do

    @property
    def rows(self) -> int:
        return sum(count for _, count in self.statuses)

    @property
    def ran_nothing(self) -> bool:
        return all(status in NOT_RUN for status, _ in self.statuses)

    @property
    def damaged_parts(self) -> list[Path]:
        """`table` leaves these out, so that their cases count as not yet measured."""
        return [part for part in _parts(self.path) if _damage_to(part)]

    def table(self, columns: Sequence[str] | None = None) -> pa.Table:
        table = _read(self.path, columns)
        # What the folder knows of the run goes into its rows, so that an export carries it.
        if self.label != self.first_label:
            table = _filled(table, "label", self.label or None)
        return _filled(table, "unfinished", True) if self.path.suffix == ".partial" else table

    def frame(self) -> "pd.DataFrame":
        frame: pd.DataFrame = self.table().to_pandas()
        return frame


def open_run(path: Path, origin: Origin) -> Run:
    with reporting_os_errors(f"cannot read {path}"):
        status = path.stat()
        size = len(_parts(path)) if path.is_dir() else status.st_size
    run = _describe(path, origin, (status.st_mtime_ns, size))
    with suppress(OSError):  # most runs were given no label afterwards
        return replace(run, label=path.with_suffix(".label").read_text("utf-8", "replace"))
    return run


def run_paths(folder: Path) -> list[Path]:
    names = set(os.listdir(folder)) if folder.is_dir() else set()
    return [
        path
        for path in (folder / name for name in sorted(names) if not name.startswith("."))
        if path.suffix == ".parquet"
        or (path.suffix == ".partial" and f"{path.stem}.parquet" not in names and _parts(path))
    ]


def rows_of_cases(
    runs: Iterable[Run], case_ids: Collection[str], columns: Sequence[str]
) -> "pd.DataFrame":
    """Reused rows appear once for each run that holds them."""
    wanted = pa.array(list(case_ids), pa.string())
    tables = [SCHEMA.empty_table().select(list(columns))]
    for run in runs:
        try:
            if pc.any(pc.is_in(_case_ids(run), wanted)).as_py():
                table = run.table(columns)
                tables.append(table.filter(pc.is_in(table["case_id"], wanted)))
        except InputError:
            if run.path.exists():  # or else it was deleted since it was listed
                raise
    frame: pd.DataFrame = pa.concat_tables(tables).to_pandas()
    return frame


@lru_cache(maxsize=8192)
def _case_ids(run: Run) -> pa.Array:
    return run.table(["case_id"])["case_id"].unique()


@lru_cache(maxsize=8192)
def _describe(path: Path, origin: Origin, stamp: tuple[int, int]) -> Run:
    of_the_run = ("run_id", "request_id", "forced", "unfinished", "run_started_at")
    table = _read(path, (*_LISTED, *of_the_run, *SIZE_COLUMNS, "status", "device_memory_bytes"))
    values = {name: tuple(filter(None, table[name].unique().to_pylist())) for name in _LISTED}
    modified = datetime.fromtimestamp(stamp[0] / 1e9, UTC)
    started = table["run_started_at"][0].as_py() or modified
    return Run(
        id=table["run_id"][0].as_py(),
        path=path,
        origin=origin,
        suite=", ".join(values["suite"]),
        label=", ".join(values["label"]),
        first_label=", ".join(values["label"]),
        started_at=started,
        added_at=started if origin == "example" else modified,
        devices=values["device"],
        gpu_memory=_gpu_memory(table),
        device_types=values["device_type"],
        workloads=values["workload"],
        backends=values["backend"],
        torch=values["torch"],
        drivers=values["driver"],
        statuses=tuple(Counter(table["status"].to_pylist()).most_common()),
        request_id=table["request_id"][0].as_py(),
        forced=bool(table["forced"][0].as_py()),
        finished=path.suffix != ".partial" and not table["unfinished"][0].as_py(),
        stamp=stamp,
    )


def _gpu_memory(table: pa.Table) -> tuple[tuple[str, int], ...]:
    columns = ["device", "device_type", "device_memory_bytes"]
    distinct = table.group_by(columns, use_threads=False).aggregate([])
    devices = zip(*(distinct[name].to_pylist() for name in columns), strict=True)
    return tuple((name, size) for name, kind, size in devices if name and size and kind != "cpu")


def _filled(table: pa.Table, column: str, value: object) -> pa.Table:
    if column not in table.column_names:
        return table
    values = pa.repeat(pa.scalar(value, table[column].type), len(table))
    return table.set_column(table.column_names.index(column), column, values)


def _read(path: Path, columns: Sequence[str] | None) -> pa.Table:
    if path.suffix != ".partial":
        return decode(path, path.name, columns)
    tables, problem = [], f"{path.name} holds no results"
    for part in _parts(path):
        if damage := _damage_to(part):
            problem = damage
        else:
            with suppress(InputError):  # the run finished just now
                tables.append(decode(part, part.name, columns))
    if (finished := path.with_suffix(".parquet")).exists():  # perhaps while we were reading
        return decode(finished, finished.name, columns)
    if not tables:
        raise InputError(problem)
    return pa.concat_tables(tables, promote_options="default")


def _damage_to(part: Path) -> str | None:
    try:
        _verify(part, part.stat().st_mtime_ns)
    except (InputError, FileNotFoundError) as error:
        return str(error) if part.exists() else None
    return None


@lru_cache(maxsize=65536)
def _verify(part: Path, modified_ns: int) -> None:
    """Reads every column once, so that a run has the same rows whichever columns are asked for."""
    decode(part, f"{part.parent.name}/{part.name}")


def _parts(folder: Path) -> list[Path]:
    return sorted(folder.glob("[0-9]*.parquet"))
