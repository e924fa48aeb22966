"""Saving a run as it goes, so that whatever stops it, finished rows are kept."""

import contextlib
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime

import pyarrow as pa
from filelock import FileLock, Timeout

from attncore.anonymous import anonymous_row
from attncore.cases.bugs import Bug
from attncore.errors import InputError
from attncore.files import write_atomically
from attncore.store.loaded import LoadedFile, write_loaded
from attncore.store.parquet import encode
from attncore.store.run_file import Run, open_run
from attncore.store.runs import Store, file_stem
from attncore.store.schema import Row, to_table

_LOCK = "writing.lock"  # in the folder of an unfinished run, and held by the job that writes it


class RunWriter:
    def __init__(
        self, store: Store, suite: str, shared: Row, bugs: Mapping[tuple[str, str], Bug] = {}
    ) -> None:
        """`shared` holds the columns that every row has. `bugs` are by case id and backend."""
        self._bugs = bugs
        now = datetime.now(UTC)
        self.id = f"{now:%Y%m%d-%H%M%S}-{file_stem(suite)[:40]}-{secrets.token_hex(2)}"
        self._shared = shared | {"run_id": self.id, "suite": suite, "run_started_at": now}
        self._shared["unfinished"] = None  # a reused row may come from a run that was cut short
        self._folder = store.root / f"{self.id}.partial"
        self._store = store
        self._tables: list[pa.Table] = []
        self._loaded: set[LoadedFile] = set()
        self._loaded_saved: int | None = None  # how many of them
        with self._saving():  # a folder that cannot be written is found now, before any measuring
            write_atomically(self._folder / "test", b"test")
            (self._folder / "test").unlink()
        self._lock = FileLock(self._folder / _LOCK, thread_local=False)
        with contextlib.suppress(OSError):  # some network file systems have no locks
            self._lock.acquire()

    def set_label(self, label: str) -> None:
        """Gives the run a later label, as `Store.set_label` does."""
        with self._saving():
            write_atomically(self._folder.with_suffix(".label"), label.encode())

    def save_log(self, printed: str) -> None:
        if printed:
            with contextlib.suppress(OSError):
                write_atomically(self._store.log_path(self.id), printed.encode() + b"\n")

    def add_loaded(self, files: Iterable[LoadedFile]) -> None:
        """Notes code that the next rows rest on. The list is saved before they are."""
        self._loaded.update(files)

    def append(self, rows: Sequence[Row]) -> None:
        table = to_table([anonymous_row(row | self._shared | self._bug_of(row)) for row in rows])
        with self._saving():
            if self._loaded_saved != len(self._loaded):
                write_loaded(self._store, self.id, self._loaded)
                self._loaded_saved = len(self._loaded)
            write_atomically(self._folder / f"{len(self._tables):06}.parquet", encode(table))
        self._tables.append(table)

    def _bug_of(self, row: Row) -> Row:
        """A cached row may come from a suite with other bugs, so the columns are always set."""
        bug = self._bugs.get((row["case_id"], row["backend"]), Bug("", ""))
        return {"bug": bug.about or None, "bug_link": bug.link or None}

    def finish(self) -> Run:
        path = self._folder.with_suffix(".parquet")
        with self._saving():
            write_atomically(path, encode(pa.concat_tables(self._tables).combine_chunks()))
        shutil.rmtree(self._folder, ignore_errors=True)
        return open_run(path, "measured")

    def close(self) -> None:
        """Lets other jobs resume the run. One with no rows is removed."""
        self._lock.release()
        with contextlib.suppress(OSError):
            (self._folder / _LOCK).unlink(missing_ok=True)
            self._folder.rmdir()

    @contextlib.contextmanager
    def _saving(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            kept = "; the rows saved so far are kept, and a rerun resumes" if self._tables else ""
            where = self._folder.parent
            raise InputError(f"cannot save results in {where}: {error.strerror}{kept}") from None


def is_being_written(run: Run) -> bool:
    """Whether a job is still at work on a run."""
    if not (run.path / _LOCK).exists():
        return not run.path.exists()  # it has finished just now
    try:
        with FileLock(run.path / _LOCK, timeout=0):
            return False
    except OSError as error:
        return isinstance(error, Timeout)
