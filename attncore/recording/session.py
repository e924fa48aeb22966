"""`attncore.capture`: a recording from its start to its suite.

A script may set variables that torch and numpy read as they load, so this loads neither early.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from wrapt import register_post_import_hook

from attncore.errors import InputError, reporting_os_errors
from attncore.files import write_atomically
from attncore.recording.findings import Findings, calls_text
from attncore.recording.ranks import Rank, merged_with_other_ranks, own_rank

NO_CALLS = (
    "no attention call was seen that a suite can hold, "
    "through SDPA, FlexAttention, flash-attn or transformers"
)

_one_at_a_time = threading.Lock()


class Calls:
    """What a `with attncore.capture()` block recorded. Read it after the block."""

    def __init__(self, findings: Findings, rank: Rank | None, ended: bool = True) -> None:
        self.findings, self.rank, self.ended = findings, rank, ended

    @cached_property
    def suite(self) -> dict[str, Any]:
        """The suite, as `attncore.run` takes it. Each of its sweeps has `calls`."""
        from attncore.recording.suite_file import suite_data

        if not self.ended:
            raise InputError("capture: the calls are ready once the `with` block has ended")
        return suite_data(self.findings)

    @property
    def notes(self) -> list[str]:
        """What was not seen, and what the suite leaves out."""
        return list(self.suite["capture"].get("notes", []))

    @property
    def gpu_share(self) -> float | None:
        """Attention's share of the GPU's time, from 0 to 1, or None if it was not measured."""
        share: float | None = self.suite["capture"].get("gpu_share")
        return share

    @property
    def tensors_saved(self) -> bool:
        return self.findings.tensors_saved

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the suite. Ranks of one launch that save to one path are merged there."""
        self.write(Path(path)).require_calls(path)

    def write(self, path: Path) -> "Calls":
        """Returns what the file now holds. If that would be no calls, the file is left as it is."""
        from attncore.cases.suite import to_toml

        with reporting_os_errors(f"cannot write {path}"), ExitStack() as stack:
            calls = self
            if self.rank and self.ended:
                merged = merged_with_other_ranks(self.findings, self.rank, path)
                calls = Calls(stack.enter_context(merged), self.rank)
            if calls.suite["sweep"]:
                write_atomically(path, to_toml(calls.suite).encode())
        return calls

    def require_calls(self, path: str | os.PathLike[str]) -> None:
        if not self.suite["sweep"]:
            raise InputError(" ".join([f"{path} was not written: {NO_CALLS}.", *self.notes]))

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
    calls = Calls(Findings(), own_rank(), ended=False)
    if tensors and calls.rank and calls.rank.number:
        tensors /= f"rank{calls.rank.number}"

    def on_torch(_: ModuleType) -> None:
        if not calls.ended:
            from attncore.recording.hooks import install

            install(patches, calls.findings, tensors, layer)

    if not _one_at_a_time.acquire(blocking=False):
        raise InputError("capture: another capture is already running in this process")
    try:
        with ExitStack() as patches:
            register_post_import_hook(on_torch, "torch")
            yield calls
    finally:
        calls.ended = True
        _one_at_a_time.release()
