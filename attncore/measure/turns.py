"""Blame: whatever goes wrong during a backend's turn becomes that backend's row."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import perf_counter

import torch

from attncore.backends.base import Unsupported
from attncore.errors import InputError
from attncore.paths import PACKAGE
from attncore.store.schema import Row

Journal = Callable[[str | None, str], None]  # tells the supervisor whose turn it is, and for what

_NO_MEMORY = ("out of memory", "can't allocate memory", "bad_alloc", "alloc_failed")


class Wrong(Exception):
    """A backend did something that makes timing it pointless, or unsafe for the others."""


@dataclass
class BrokenDevice(BaseException):
    """The CUDA context is lost, and the process with it."""

    row: Row


@dataclass
class Turns:
    device: torch.device
    journal: Journal
    seconds: dict[str, float] = field(default_factory=dict)
    # A kernel's file may switch TF32 on. That stays with it, and never reaches the others.
    _tf32: dict[str, bool] = field(default_factory=dict)

    @contextmanager
    def turn(self, name: str, row: Row, stage: str = "run") -> Iterator[None]:
        """A failure is written into `row`, and not raised."""
        self.journal(name, stage)
        began, matmul = perf_counter(), torch.backends.cuda.matmul
        matmul.allow_tf32 = self._tf32.get(name, False)
        try:
            yield
            self.wait()
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            row |= failure(error)
            try:
                torch.ones(1, device=self.device).item()
            except RuntimeError as cause:  # which a library's own error may have hidden
                reason = dict.fromkeys((row["reason"], failure(cause)["reason"]))
                raise BrokenDevice(
                    row | {"status": "crashed", "reason": "; ".join(reason)}
                ) from None
        finally:
            self._tf32[name] = matmul.fp32_precision == "tf32"
            matmul.allow_tf32 = False
            self.seconds[name] = self.seconds.get(name, 0) + perf_counter() - began
        self.journal(None, "")

    def wait(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize()


def failure(error: BaseException) -> Row:
    lines = str(error).strip().splitlines() or [""]
    if isinstance(error, Wrong):
        return {"status": "wrong", "reason": str(error)}
    if isinstance(error, Unsupported | NotImplementedError):
        return {"status": "unsupported", "reason": lines[0][:300] or "it is not implemented"}
    if is_out_of_memory(error):
        return {"status": "oom", "reason": ". ".join(lines[0].split(". ")[:2]) or "out of memory"}
    reason = f"{type(error).__name__}: {lines[0][:300]}".removesuffix(": ")
    return {"status": "crashed", "reason": reason, "detail": _their_traceback(error)}


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and any(text in str(error).lower() for text in _NO_MEMORY)
    )


def _their_traceback(error: BaseException) -> str:
    """Whole, less the harness's own frames at the top."""
    frames = error.__traceback__
    while frames and frames.tb_next:
        file = frames.tb_frame.f_code.co_filename
        if not (file.startswith(str(PACKAGE / "measure")) or file.endswith("contextlib.py")):
            break
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))
