"""Kernels that harm their process, for the `torch_free_worker`, which gives them only the case."""

import ctypes
import os
import signal
import subprocess
import time
from pathlib import Path


def hangs(case):
    if case["seq_len"] == 32:
        time.sleep(1000)


def segfaults(case):
    ctypes.string_at(0)


def is_killed_once(case):
    if not (flag := Path(os.environ["TMPDIR"], f"killed-{os.getppid()}")).exists():
        flag.touch()
        os.kill(os.getpid(), signal.SIGKILL)


def floods(case):
    print("first words", "noise " * 150_000, "last words", flush=True)
    os._exit(3)


def starts_a_compiler(case):
    compiler = subprocess.Popen(["sleep", "600"], process_group=0)  # as ninja does
    Path(os.environ["PID_FOLDER"], f"{compiler.pid}.pid").touch()
    compiler.wait()
