"""Whatever goes wrong while a backend's code runs becomes that backend's result."""

import dis
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from time import perf_counter

import torch

from attncore.checker.runner import Misbehaved, synchronise
from attncore.errors import InputError
from attncore.measure.messages import summary, summary_with_type, without_colour
from attncore.measure.torch_settings import Switches
from attncore.paths import PACKAGE
from attncore.result import Result, Status

Journal = Callable[[str | None, str], None]  # tells the supervisor which backend runs, and for what

_NO_MEMORY = ("out of memory", "can't allocate memory", "bad_alloc", "alloc_failed")
_HARNESS = tuple(
    str(PACKAGE / part) for part in ("measure", "checker", "jobs", "backends/user/kernel.py")
)


@dataclass
class BrokenDevice(BaseException):
    """The CUDA context is lost, and the process with it."""

    result: Result


@dataclass
class Guard:
    device: torch.device
    journal: Journal
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))  # by backend
    # A kernel's file may switch TF32 on, and importing vLLM switches cuDNN off in SDPA. What a
    # backend switches stays with it, and never reaches the others.
    _defaults: Switches = field(default_factory=Switches.current)
    _switches: dict[str, Switches] = field(default_factory=dict)

    @contextmanager
    def watch(self, name: str, stage: str, on_failure: Callable[[Result], None]) -> Iterator[None]:
        """Surrounds a backend's code. A failure goes to `on_failure`, and is not raised."""
        self.journal(name, stage)
        began = perf_counter()
        self._switches.get(name, self._defaults).apply()
        try:
            yield
            synchronise(self.device)
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            result = failure(error)
            on_failure(result)
            try:
                torch.ones(1, device=self.device).item()
            except RuntimeError as cause:  # which a library's own error may have hidden
                reasons = dict.fromkeys(map(str, (result.reason, failure(cause).reason)))
                crashed = replace(result, status=Status.CRASHED, reason="; ".join(reasons))
                raise BrokenDevice(crashed) from None
        finally:
            self._switches[name] = Switches.current()
            self._defaults.apply()
            self.seconds[name] += perf_counter() - began
        self.journal(None, "")


def failure(error: BaseException) -> Result:
    if isinstance(error, Misbehaved):
        return Result(Status.WRONG, str(error))
    if is_refusal(error):
        return Result(Status.UNSUPPORTED, summary(error) or "it is not implemented")
    if is_out_of_memory(error):
        return Result(Status.OOM, ". ".join(summary(error).split(". ")[:2]) or "out of memory")
    return Result(Status.CRASHED, summary_with_type(error), without_colour(_their_traceback(error)))


def is_refusal(error: BaseException) -> bool:
    """Whether a backend declined its case, with a `raise NotImplementedError` of its own.

    PyTorch raises the same type for a mistake, such as a softmax of integers. That comes from its
    own modules, or from compiled code, where the innermost frame is at a call and not at a `raise`.
    """
    innermost = error.__traceback__
    if not isinstance(error, NotImplementedError) or innermost is None:
        return False
    while innermost.tb_next:
        innermost = innermost.tb_next
    frame = innermost.tb_frame
    instruction = dis.opname[frame.f_code.co_code[innermost.tb_lasti]]
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    return instruction == "RAISE_VARARGS" and package != "torch"


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and any(text in str(error).lower() for text in _NO_MEMORY)
    )


def _their_traceback(error: BaseException) -> str:
    """The whole traceback, less the harness's own frames at the top."""
    frames = error.__traceback__
    while frames and frames.tb_next:
        file = frames.tb_frame.f_code.co_filename
        if not (file.startswith(_HARNESS) or file.endswith("contextlib.py")):
            break
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))
