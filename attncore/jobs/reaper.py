"""Ending a worker together with whatever it started, such as a compiler.

A worker leads a session of its own. Its process group is not enough, since ninja gives each
compiler a group.
"""

import contextlib
import os
import signal

import psutil

_MOST_ROUNDS = 100


def end_session(session: int) -> None:
    """Kills every process of a session but this one, and any that they start meanwhile."""
    ended = {os.getpid()}
    for _ in range(_MOST_ROUNDS):
        members = {pid for pid in psutil.pids() if _session_of(pid) == session} - ended
        if not members:
            return
        for pid in members:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
        ended |= members


def fork_reaper(lifeline: int) -> None:
    """Leaves a process behind that ends this session when the supervisor is gone.

    Only the supervisor holds the other end of the pipe `lifeline`, so that closes however it
    dies. A thread would not do: the worker may be stuck in native code.
    """
    if os.fork():
        os.close(lifeline)
        return
    try:
        os.close(0)  # the supervisor sees the worker's death by the end of these pipes
        os.close(1)
        os.read(lifeline, 1)
        end_session(os.getsid(0))
    finally:
        os._exit(0)


def _session_of(pid: int) -> int | None:
    try:
        return os.getsid(pid) if pid else None  # 0 stands for the caller
    except OSError:
        return None
