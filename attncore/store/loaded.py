"""The files of code that each backend of a run loaded, and whether they have changed since.

Rows hold no paths, so the list lies beside the run's log, and no export has it.
"""

import os
from collections.abc import Collection, Iterable
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from attncore.files import file_stamp, write_atomically
from attncore.store.parquet import encode
from attncore.store.run_file import Run
from attncore.store.runs import Store

_SCHEMA = pa.schema(
    {"backend": pa.string(), "path": pa.binary(), "stamp": pa.string(), "remote": pa.bool_()}
)


class LoadedFile(NamedTuple):
    backend: str
    path: str
    stamp: str  # as `file_stamp` gave it when the file was loaded
    remote: bool = False  # it is on a node of a cluster


def has_changed(store: Store, run: Run, backend: str) -> bool:
    """Whether a file that the backend loaded for the run is different now, or is gone.

    It is False where that is not known: for a run from elsewhere, or for files on a cluster.
    """
    files = read_loaded(store, run.id, [backend]) if run.origin == "measured" else None
    return bool(changed_here(file for file in files or () if not file.remote))


def changed_here(files: Iterable[LoadedFile]) -> set[LoadedFile]:
    """The files that this machine does not have as they were loaded."""
    listed = list(files)
    stamps = {path: file_stamp(path) for path in {file.path for file in listed}}
    return {file for file in listed if stamps[file.path] != file.stamp}


def read_loaded(store: Store, run_id: str, backends: Collection[str]) -> set[LoadedFile] | None:
    """None if the run has no list, or a damaged one."""
    try:
        with pq.ParquetFile(store.loaded_path(run_id)) as file:
            columns = file.read().to_pydict()
    except (OSError, pa.ArrowException):
        return None
    return {
        LoadedFile(backend, os.fsdecode(path), stamp, remote)
        for backend, path, stamp, remote in zip(*columns.values(), strict=True)
        if backend in backends
    }


def write_loaded(store: Store, run_id: str, files: Iterable[LoadedFile]) -> None:
    """It is parquet, which stores the thousands of paths that backends share only once."""
    rows = [file._asdict() | {"path": os.fsencode(file.path)} for file in sorted(files)]
    write_atomically(store.loaded_path(run_id), encode(pa.Table.from_pylist(rows, _SCHEMA)))
