"""`attncore.capture`: a recording from its start to its suite. This loads no torch of its own."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from attncore.errors import InputError
from attncore.files import write_atomically
from attncore.recording.findings import Findings, calls_text
from attncore.recording.patching import on_import
from attncore.recording.ranks import Rank, merged_with_other_ranks, own_rank

NO_CALLS = "no attention call was seen through SDPA, flash-attn or transformers"

_one_at_a_time = threading.Lock()


class Calls:
    """What a `with attncore.capture()` block recorded. Read it after the block."""

    def __init__(self, findings: Findings, rank: Rank | None) -> None:
        self._findings, self.rank = findings, rank
        self._suite: dict[str, Any] | None = None
        self.tensors_saved = False

    @property
    def suite(self) -> dict[str, Any]:
        """The suite, as `attncore.run` takes it. Each of its sweeps has `calls`."""
        if self._suite is None:
            raise InputError("capture: the calls are ready once the `with` block has ended")
        return self._suite

    @property
    def notes(self) -> list[str]:
        """What was not seen, and what the suite leaves out."""
        return list(self.suite["capture"].get("notes", []))

    @property
    def gpu_share(self) -> float | None:
        """Attention's share of the GPU's time, from 0 to 1, or None if it was not measured."""
        share: float | None = self.suite["capture"].get("gpu_share")
        return share

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the suite. Ranks of one launch that save to one path are merged there."""
        self.write(Path(path)).require_calls(path)

    def write(self, path: Path) -> "Calls":
        """Returns what the file now holds. If that would be no calls, the file is left as it is."""
        from attncore.cases.suite import to_toml

        try:
            with self._with_other_ranks(path) as calls:
                if calls.suite["sweep"]:
                    write_atomically(path, to_toml(calls.suite).encode())
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from None
        return calls

    def require_calls(self, path: str | os.PathLike[str]) -> None:
        if not self.suite["sweep"]:
            raise InputError(" ".join([f"{path} was not written: {NO_CALLS}.", *self.notes]))

    @property
    def missing_ranks(self) -> int:
        return self._findings.missing_ranks

    @contextmanager
    def _with_other_ranks(self, path: Path) -> Iterator["Calls"]:
        if self.rank is None or self._suite is None:
            yield self
            return
        with merged_with_other_ranks(self._findings, self.rank, path) as findings:
            merged = Calls(findings, self.rank)
            merged._finish()
            yield merged

    def _finish(self) -> None:
        from attncore.recording.suite_file import suite_data

        self._suite = suite_data(self._findings)

    def __str__(self) -> str:
        from attncore.cases.describe import describe
        from attncore.cases.sweep import Sweep

        lines = []
        for sweep in self.suite["sweep"]:
            (case,) = Sweep.from_data(sweep).cases()
            lines.append(f"{calls_text(sweep['calls']):>15}  {describe(case)}")
        if self.gpu_share is not None:
            lines.append(f"Attention took {self.gpu_share:.1%} of the GPU's time.")
        return "\n".join([*lines, *self.notes])


@contextmanager
def recording(tensors: Path | None, layer: int) -> Iterator[Calls]:
    if type(layer) is not int or layer < 0:
        raise InputError(f"layer: must be a whole number from 0 up, not {layer!r}")
    if layer and not tensors:
        raise InputError("layer: chooses the tensors to save, so give a folder for them too")
    if not _one_at_a_time.acquire(blocking=False):
        raise InputError("capture: another capture is already running in this process")
    findings, rank = Findings(), own_rank()
    calls = Calls(findings, rank)
    if tensors and rank and rank.number:
        tensors /= f"rank{rank.number}"

    def install(_: ModuleType) -> None:
        from attncore.recording.hooks import installed

        stack.enter_context(installed(findings, tensors, layer))

    try:
        with ExitStack() as stack:
            stack.enter_context(on_import("torch", install))
            yield calls
    finally:
        _one_at_a_time.release()
        calls._finish()
        calls.tensors_saved = bool(tensors and findings.devices and not findings.tensors_unsaved)
