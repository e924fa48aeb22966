"""Running a Python script in this process, as `python SCRIPT ARGS…` would."""

import os
import runpy
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

_HANG_UP = getattr(signal, "SIGHUP", signal.SIGTERM)  # Windows has none


def run_script(script: Path, arguments: Sequence[str]) -> int:
    """Returns the script's exit code. If it fails, its traceback is printed."""
    path = str(script.absolute())
    sys.argv = [path, *arguments]
    if not sys.flags.safe_path:
        sys.path[0] = str(script.resolve().parent)
    try:
        with _exiting_on(signal.SIGTERM), _exiting_on(_HANG_UP):
            runpy.run_path(path, run_name="__main__")
    except SystemExit as request:
        if request.code is None or isinstance(request.code, int):
            return request.code or 0
        print(request.code, file=sys.stderr)
        return 1
    except BaseException as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != path:
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        return 128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
    return 0


@contextmanager
def _exiting_on(number: signal.Signals) -> Iterator[None]:
    """Makes the first such signal a `SystemExit`, so that what was recorded can be written."""

    def restore() -> None:
        if signal.getsignal(number) is on_signal:
            signal.signal(number, signal.SIG_DFL)

    def on_signal(_: int, frame: FrameType | None) -> None:
        # A script's own handler may call the one before it, and then go on to save a checkpoint.
        if signal.getsignal(number) is on_signal:
            restore()
            raise SystemExit(128 + number)

    if signal.getsignal(number) == signal.SIG_DFL:
        signal.signal(number, on_signal)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=restore)
    try:
        yield
    finally:
        restore()
