"""With a real worker: whatever a kernel does costs one row."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from attncore.backends.choice import choose_backend, choose_kernel
from attncore.cases.build import make_case
from attncore.jobs.process import WorkerProcess
from attncore.jobs.supervisor import Supervisor
from attncore.store.schema import result_columns

FAULTY = Path(__file__).with_name("faulty.py")
TORCHLESS = FAULTY.with_name("torchless.py")
FIRST, SECOND = (make_case({"seq_len": n, "heads": 2, "head_dim": 64}) for n in (32, 64))
ENDS_A_PROCESS = """
import os, signal, time

def attention(q, k, v):
    os.kill({pid}, signal.SIGKILL)
    time.sleep(2)
    raise NotImplementedError("it only ends a process")
"""


def measure(supervisor, case, choices):
    return {name: result_columns(r) for name, r in supervisor.measure(case, choices).items()}


@pytest.fixture(scope="module")
def supervisor():
    with Supervisor("cpu") as running:
        yield running


def sweep(supervisor, *functions, file=FAULTY):
    choices = [choose_backend("naive"), *(choose_kernel(f"{file}:{f}") for f in functions)]
    rows = [measure(supervisor, case, choices) for case in (FIRST, SECOND)]
    assert [row["status"] for row in rows[1].values()] == ["ok"] * len(choices)
    assert rows[0].pop("naive")["status"] == "ok"
    return {name.partition(".")[2]: row for name, row in rows[0].items()}


def statuses(rows):
    return {name: row["status"] for name, row in rows.items()}


def test_exceptions_and_output_stay_with_their_kernel(supervisor):
    rows = sweep(supervisor, "raises", "exits", "takes_all_memory", "writes_to_stdout")
    assert statuses(rows) == {
        "raises": "crashed",
        "exits": "crashed",
        "takes_all_memory": "oom",
        "writes_to_stdout": "ok",
    }
    assert rows["raises"]["reason"] == "ValueError: no good"
    assert "in _raise" in rows["raises"]["detail"] and "second line" in rows["raises"]["detail"]
    assert "about to fail" in supervisor.output()


def test_a_dead_worker_is_replaced_and_the_others_are_measured_again(supervisor):
    rows = sweep(supervisor, "segfaults", "fine")
    assert statuses(rows) == {"segfaults": "crashed", "fine": "ok"}
    assert "SIGSEGV" in rows["segfaults"]["reason"]
    assert "faulty.py" in rows["segfaults"]["detail"]


@pytest.mark.usefixtures("torch_free_worker")
def test_a_kernel_is_not_blamed_for_one_kill():
    with Supervisor("cpu") as supervisor:
        rows = sweep(supervisor, "is_killed_once", file=TORCHLESS)
    assert statuses(rows) == {"is_killed_once": "ok"}


@pytest.mark.usefixtures("torch_free_worker")
def test_a_slow_supervisor_still_gets_all_that_a_dying_kernel_printed(monkeypatch):
    receive = WorkerProcess.receive

    def late(worker, timeout_s):
        event = receive(worker, timeout_s)
        time.sleep(0.3)
        return event

    monkeypatch.setattr(WorkerProcess, "receive", late)
    with Supervisor("cpu") as supervisor:
        (row,) = measure(supervisor, FIRST, [choose_kernel(f"{TORCHLESS}:segfaults")]).values()
    assert row["detail"].startswith("Fatal Python error") and "torchless.py" in row["detail"]


@pytest.mark.usefixtures("torch_free_worker")
def test_a_hang_is_a_timeout():
    with Supervisor("cpu", timeout_s=2) as supervisor:
        row = sweep(supervisor, "hangs", file=TORCHLESS)["hangs"]
    assert (row["status"], row["reason"]) == ("timeout", "it had not finished after 2 s")


def test_a_file_that_does_not_import_shows_the_whole_error(supervisor, tmp_path):
    coloured = "import os; os.write(2, b'\\x1b[31mno launch\\x1b[0m'); os._exit(3)"
    (tmp_path / "dies.py").write_text(coloured)
    (tmp_path / "broken.py").write_text("raise RuntimeError('nvcc failed\\nkernel.cu(7): error')")
    (row,) = measure(supervisor, FIRST, [choose_kernel(f"{tmp_path}/broken.py:f")]).values()
    (dead,) = measure(supervisor, FIRST, [choose_kernel(f"{tmp_path}/dies.py:f")]).values()
    assert dead["detail"] == "no launch"
    assert row["status"] == "crashed"
    assert "kernel.cu(7): error" in row["detail"]


@pytest.mark.gpu
def test_a_poisoned_cuda_context_costs_one_row():
    with Supervisor("cuda:0") as supervisor:
        rows = sweep(supervisor, "illegal_address", "takes_all_memory", "device_assert", "fine")
    assert statuses(rows) == {
        "illegal_address": "crashed",
        "takes_all_memory": "oom",
        "device_assert": "crashed",
        "fine": "ok",
    }
    assert "illegal memory access" in rows["illegal_address"]["reason"]
    assert "device-side assert" in rows["device_assert"]["reason"]


@pytest.mark.gpu
def test_another_process_on_the_card_is_noted(tmp_path):
    hold = "import torch; torch.ones(1, device='cuda:0'); print('ready', flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    naive = choose_backend("naive")
    with Supervisor("cuda:0") as supervisor:

        def others(*kernels):
            return measure(supervisor, FIRST, [naive, *kernels])["naive"]["other_processes"]

        before = others()  # this process may be one
        with subprocess.Popen([sys.executable, "-c", hold], **pipes) as other:
            assert other.stdout.readline() == "ready\n"
            assert others() == before + 1
            (tmp_path / "ends.py").write_text(ENDS_A_PROCESS.format(pid=other.pid))
            assert others(choose_kernel(f"{tmp_path}/ends.py:attention")) == before + 1
            assert other.poll() == -signal.SIGKILL
        assert others() == before
