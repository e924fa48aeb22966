"""The runs in a results folder, and the shipped examples.

results/ID.parquet           a finished run
results/ID.partial/*.parquet a run in progress, or one that was cut short
results/imported/ID.parquet  an upload or an import
results/ID.label             a label given after the run
results/logs/ID.*            what its backends printed and loaded, and where its kernels' files were
"""

import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from attncore.errors import InputError, reporting_os_errors, unknown
from attncore.files import write_atomically
from attncore.paths import EXAMPLES, results_dir
from attncore.store.parquet import encode
from attncore.store.run_file import Origin, Run, open_run, run_paths
from attncore.tables.text import require_unicode

if TYPE_CHECKING:
    from attncore.store.trials import Saved


@dataclass(frozen=True)
class Listing:
    runs: list[Run]  # the user's, newest first, then the examples
    unreadable: dict[Path, str]  # a sentence for each file that could not be read

    @property
    def skipped(self) -> list[str]:
        return list(self.unreadable.values())

    def unreadable_since(self, run: Run) -> list[Path]:
        """The files that may hold a later run than this one."""
        since_ns = 0 if run.origin == "example" else run.stamp[0]
        return [path for path in self.unreadable if path.stat().st_mtime_ns >= since_ns]


class Store:
    def __init__(self, root: str | Path | None = None) -> None:
        self.root, self.examples = results_dir(root), EXAMPLES

    def list(self, examples: bool = True) -> Listing:
        folders: dict[Path, Origin] = {self.root: "measured", self.root / "imported": "imported"}
        if examples:
            folders[EXAMPLES] = "example"
        runs, unreadable = [], {}
        for folder, origin in folders.items():
            for path in run_paths(folder):
                try:
                    runs.append(open_run(path, origin))
                except InputError as error:
                    if path.exists():  # or else it finished, or was deleted, just now
                        unreadable[path] = str(error)
        runs.sort(key=lambda run: (run.origin != "example", run.added_at), reverse=True)
        first: dict[str, Run] = {}
        for run in runs:
            first.setdefault(run.id, run)
        return Listing(list(first.values()), unreadable)

    def find(self, reference: str | Path | None = None) -> Run:
        """A run by its path, its id, its label or the start of its id; with none, the newest."""
        path = Path(reference or "")
        if path.suffix in (".parquet", ".partial") or path.is_file():
            return open_run(path, "file")
        listing, name = self.list(), str(reference or "")
        runs = listing.runs
        if exact := [run for run in runs if run.id == name]:
            return exact[0]
        labelled = [run for run in runs if name and run.label == name]
        starting = [run for run in runs if run.id.startswith(name)]
        if doubtful := _may_be_meant(listing, name, labelled):
            raise InputError(
                f"{listing.unreadable[doubtful[0]].rstrip('.')}. It may be the run that you mean: "
                f"name another by its id, or move this file out of {doubtful[0].parent}"
            )
        if not runs:
            raise InputError(f"there are no runs in {self.root}")
        if not name:
            return runs[0]
        if labelled and len(starting) > 1:  # a label such as "2", which is no use as an id
            starting = []
        matches = list(dict.fromkeys(labelled + starting))
        if not matches:
            known = [*(run.label for run in runs[:20]), *(run.id for run in runs[:20])]
            raise unknown("run", name, dict.fromkeys(filter(None, known)))
        if len(matches) > 1:  # the newest may be left from an earlier job, so it is not assumed
            how = [("have the label", labelled), ("start with", starting)]
            match = " or ".join(words for words, found in how if found)
            some = ", ".join(run.id for run in matches[:5])
            raise InputError(f"{len(matches)} runs {match} {name!r}: {some}")
        return matches[0]

    def add(self, table: pa.Table) -> Run:
        """Keeps a run that was measured elsewhere. Adding it again changes nothing."""
        if run := self.holder_of(table):
            return run
        path = self.root / "imported" / f"{file_stem(table['run_id'][0].as_py())}.parquet"
        with reporting_os_errors(f"cannot write to {path.parent}"):
            write_atomically(path, encode(table))
        return open_run(path, "imported")

    def holder_of(self, table: pa.Table) -> Run | None:
        """The run that has all of these rows already. A clash with another is an error."""
        (run_id,) = table["run_id"].unique().to_pylist()
        for run in self.list().runs:
            if run.id == run_id and run.origin != "example":
                mine, theirs = (_measurements(t) for t in (run.table(), table))
                ends_it = theirs == mine and not (run.finished or table["unfinished"][0].as_py())
                if theirs <= mine and not (ends_it and run.origin == "imported"):
                    return run
                if run.origin != "imported" or not mine <= theirs:
                    raise InputError(f"a different run with the id {run.id} is here already")
            elif run.origin == "imported" and run.path.stem == file_stem(run_id):
                raise InputError(f"{run_id} would replace {run.id}; give it another run_id")
        return None

    def set_label(self, run: Run, label: str) -> None:
        """Results files are never rewritten, so a later label lies beside its run."""
        self.require_own(run, "labelled")
        write_atomically(
            run.path.with_suffix(".label"), require_unicode("label", label).strip().encode()
        )

    def delete(self, run: Run) -> None:
        """For good. What a person deletes goes to `trash` instead."""
        self.require_own(run, "deleted")
        for path in self.files_of(run):
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink(missing_ok=True)

    def files_of(self, run: "Saved") -> tuple[Path, ...]:
        """Its rows, and then the files that may lie beside them."""
        label = run.path.with_suffix(".label")
        logs = self.log_path(run.id), self.kernels_path(run.id), self.loaded_path(run.id)
        return run.path, label, *logs

    def log_path(self, run_id: str) -> Path:
        return self.root / "logs" / f"{file_stem(run_id)}.log"

    def kernels_path(self, run_id: str) -> Path:
        """Rows hold no paths, so this file says where the run's kernels were on this machine."""
        return self.log_path(run_id).with_suffix(".kernels.json")

    def loaded_path(self, run_id: str) -> Path:
        return self.log_path(run_id).with_suffix(".loaded")

    def keeps_runs_at(self, path: Path) -> bool:
        """Whether a file there would replace, hide or be taken for a run or a verification."""
        own = (self.root, self.root / "imported", self.root / "trials")
        folders = [folder.resolve() for folder in (*own, EXAMPLES, EXAMPLES / "trials")]
        place = path.parent.resolve()
        if place.suffix == ".partial" or place.is_relative_to(self.root / "trash"):
            return True
        if place in folders and path.suffix.lower() == ".parquet":
            return True
        stored = (file for folder in folders for file in run_paths(folder) if file.exists())
        return path.exists() and any(map(path.samefile, stored))  # a run may be a link

    def require_own(self, run: "Saved", done: str) -> None:
        if run.origin not in ("measured", "imported"):
            raise InputError(f"{run.id} is not in your results folder, so it cannot be {done}")


def _may_be_meant(listing: Listing, name: str, labelled: Sequence[Run]) -> list[Path]:
    """The unreadable files that a name may stand for. An older run must not take their place."""
    if not name and listing.runs:
        return listing.unreadable_since(listing.runs[0])
    if labelled:  # their labels cannot be read, but their names give their suites
        suite = f"-{file_stem(labelled[0].suite)[:40]}-"
        return [path for path in listing.unreadable_since(labelled[0]) if suite in path.name]
    return [path for path in listing.unreadable if path.name.startswith(name)]


def file_stem(text: str) -> str:
    """Text from anywhere as a harmless file name."""
    return re.sub(r"[^A-Za-z0-9_-]+", "-", text).strip("-")[:80] or "run"


def _measurements(table: pa.Table) -> set[tuple[str, ...]]:
    keys = ("case_id", "backend", "measurement_id")
    return set(zip(*(table[key].to_pylist() for key in keys), strict=True))
