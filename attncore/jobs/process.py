"""One worker process, seen from outside: requests go in, and events come out until it ends."""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from typing import IO, Any

from attncore.errors import InputError
from attncore.jobs.reaper import end_session
from attncore.paths import child_environment

Event = dict[str, Any]

_DEFAULTS = {
    # Threads that spin while they wait make CPU times many times too long beside a busy browser.
    "OMP_WAIT_POLICY": "PASSIVE",
    "KINETO_LOG_LEVEL": "6",  # or the profiler logs each of its starts and stops
}


class WorkerProcess:
    def __init__(
        self,
        argument: str,
        log: IO[bytes],
        module: str = "attncore.jobs.worker",
        variables: Mapping[str, str] = _DEFAULTS,
    ) -> None:
        """`module` is run with the `argument`, such as its device, and the end of a lifeline."""
        if sys.platform == "win32":
            raise InputError("on Windows attncore browses results; to measure, run it under WSL")
        lifeline, self._lifeline = os.pipe()
        self._process = subprocess.Popen(
            # -P: a user's `triton.py` in the current folder must not stand in for the library.
            [sys.executable, "-P", "-u", "-m", module, argument, str(lifeline)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env={**variables, **child_environment()},
            start_new_session=True,  # so that its compilers can be ended with it
            pass_fds=[lifeline],
        )
        os.close(lifeline)
        assert self._process.stdin and self._process.stdout
        self._requests, self._events = self._process.stdin, self._process.stdout
        self._unread = b""

    def send(self, request: Event) -> None:
        with contextlib.suppress(BrokenPipeError):  # `receive` reports the death
            self._requests.write(json.dumps(request).encode() + b"\n")
            self._requests.flush()

    def receive(self, timeout_s: float) -> Event | None:
        """None if the worker has ended. Raises TimeoutError."""
        deadline = time.monotonic() + timeout_s
        while b"\n" not in self._unread:
            left = deadline - time.monotonic()
            if select.select([self._events], [], [], min(max(left, 0), 1))[0]:
                if not (chunk := os.read(self._events.fileno(), 2**16)):
                    return None
                self._unread += chunk
            elif self._process.poll() is not None:  # a child of it still holds the pipe
                return None
            elif left <= 0:
                raise TimeoutError
        line, _, self._unread = self._unread.partition(b"\n")
        event: Event = json.loads(line)
        return event

    def cause_of_death(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(10)
        code = self._process.returncode or 0
        names = {known.value: known.name for known in signal.Signals}
        return names.get(-code, f"signal {-code}") if code < 0 else f"exit code {code}"

    def stop(self) -> None:
        end_session(self._process.pid)
        os.close(self._lifeline)
        self._process.wait()
        for pipe in (self._requests, self._events):
            with contextlib.suppress(OSError):
                pipe.close()
