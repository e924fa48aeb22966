"""Deleted runs and verifications, kept for a while so that a deletion can be undone.

Each has a folder under results/trash, which holds its files as the results folder did.
"""

import shutil
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

from attncore.errors import InputError, reporting_os_errors
from attncore.store import trials
from attncore.store.run_file import Run
from attncore.store.runs import Store
from attncore.store.trials import Saved
from attncore.store.writer import is_being_written

KEPT_DAYS = 7


@dataclass(frozen=True)
class Deleted:
    run: Saved
    folder: Path


def move_to_trash(store: Store, run: Saved) -> None:
    """Also removes for good what has lain there for more than KEPT_DAYS."""
    store.require_own(run, "deleted")
    if not run.path.exists():
        raise InputError(f"{run.id} has been moved or deleted since it was listed")
    if _is_in_progress(store, run):
        raise InputError(f"{run.id} is still being measured; cancel it first")
    trash = Store(store.root / "trash" / f"{time.time_ns()}-{uuid.uuid4().hex[:4]}")
    _move(run, store, trash)
    for folder in store.root.glob("trash/*"):
        if time.time() - folder.stat().st_mtime > KEPT_DAYS * 86400:
            shutil.rmtree(folder, ignore_errors=True)


def list_trash(store: Store) -> list[Deleted]:
    """The last one to be deleted comes first."""
    return [
        Deleted(run, folder)
        for folder in sorted(store.root.glob("trash/*"), reverse=True)
        for run in _contents(Store(folder))
    ]


def restore(store: Store, deleted: Deleted) -> None:
    if any(run.id == deleted.run.id for run in _contents(store)):
        raise InputError(f"a run with the id {deleted.run.id} is here already")
    _move(deleted.run, Store(deleted.folder), store)
    erase(store, deleted)


def erase(store: Store, deleted: Deleted) -> None:
    shutil.rmtree(store.root / "trash" / deleted.folder.name, ignore_errors=True)


def _contents(store: Store) -> list[Saved]:
    return [*store.list(examples=False).runs, *trials.list_verifications(store, examples=False)[0]]


def _is_in_progress(store: Store, run: Saved) -> bool:
    if isinstance(run, Run):
        return is_being_written(run)
    return trials.is_being_written(store, run)


def _move(run: Saved, source: Store, target: Store) -> None:
    moves = {
        path: target.root / path.relative_to(source.root)
        for path in source.files_of(run)
        if path.exists()
    }
    if (destination := moves.get(run.path)) and destination.exists():
        raise InputError(f"another file is named {destination.name} now")
    with reporting_os_errors(f"cannot move {run.id}"):
        for path, destination in moves.items():
            destination.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(path, destination)
