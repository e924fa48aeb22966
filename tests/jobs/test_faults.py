"""Real processes are stopped in every way: finished rows survive, and a rerun does the rest."""

import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from attncore.cases.suite import load_suite
from attncore.jobs.background import read_job, start_job
from attncore.jobs.request import Request
from attncore.paths import child_environment

pytestmark = pytest.mark.usefixtures("torch_free_worker")

TORCHLESS = Path(__file__).with_name("torchless.py")
CASES = 8
SUITE = f"""backends = ["naive", "sdpa-flash"]
[[sweep]]
seq_len = {list(range(101, 101 + CASES))}
heads = 2
head_dim = 16
dtype = "fp32"
"""
FULL_DISK = """
import errno, os, attncore.cli, attncore.store.writer as writer
write, written = writer.write_atomically, []
def write_until_full(path, data):
    written.append(path)
    if len(written) > 3:
        def fsync(fd): raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        os.fsync = fsync
    write(path, data)
writer.write_atomically = write_until_full
attncore.cli.main()
"""
DOOMED_SERVER = """
import os, sys, psutil
from attncore.cases.suite import load_suite
from attncore.jobs.background import Request, Store, start_job
job = start_job(Request(load_suite(sys.argv[1]), device="cpu"), Store(sys.argv[2]))
print(job.id, psutil.Process().children()[0].pid, flush=True)
os.kill(os.getpid(), 9)
"""
INTERRUPTED_IMPORT = """
import signal, sys, attncore.__main__
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(lambda event, args: event == "import" and signal.raise_signal(signal.SIGINT))
attncore.__main__.main()
"""


@pytest.fixture
def suite(tmp_path):
    (tmp_path / "mine.toml").write_text(SUITE)
    return tmp_path / "mine.toml"


def restore_signals():
    """A command inherits ignored signals: SIGINT in a background job, and SIGHUP under nohup."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


@pytest.fixture
def start(store, suite):
    started = []

    def start(*more, program=("-m", "attncore")):
        command = [sys.executable, *program, "run", suite, "--device", "cpu", *more]
        started.append(
            psutil.Popen(
                [*command, "--results", store.root],
                env=child_environment(),
                text=True,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                preexec_fn=restore_signals,
            )
        )
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            process.kill()
        process.wait()
        process.stderr.close()


@pytest.fixture
def rerun(attncore, suite, monkeypatch):
    def finish_quickly():
        monkeypatch.setenv("SECONDS_FOR_A_RESULT", "0")
        return attncore("run", suite, "--device", "cpu").returncode

    return finish_quickly


def until(condition):
    deadline = time.monotonic() + 180
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def a_case_is_saved(store):
    return until(lambda: list(store.root.glob("*.partial/0*.parquet")))


def measurements(store):
    return set(store.find().frame()["measurement_id"])


def assert_complete(store, kept):
    (run,) = [run for run in store.list().runs if run.origin == "measured"]
    assert (run.finished, dict(run.statuses)) == (True, {"ok": 2 * CASES})
    assert 0 < len(kept) < 2 * CASES
    assert kept < measurements(store)


@pytest.mark.parametrize(("stop", "code"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_the_supervisor_is_stopped(start, rerun, store, stop, code):
    process = start()
    a_case_is_saved(store)
    (worker,) = process.children()
    process.send_signal(stop)
    assert process.wait(60) == code
    until(lambda: gone(worker))
    kept = measurements(store)
    assert rerun() == 0
    assert_complete(store, kept)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGHUP])
def test_a_kernels_compiler_ends_with_the_command(start, tmp_path, monkeypatch, stop):
    monkeypatch.setenv("PID_FOLDER", str(tmp_path))
    process = start("--kernel", f"{TORCHLESS}:starts_a_compiler")
    compiler = psutil.Process(int(until(lambda: next(tmp_path.glob("*.pid"), None)).stem))
    process.send_signal(stop)
    until(lambda: gone(compiler))


def test_ctrl_c_while_the_commands_load_prints_nothing():
    command = [sys.executable, "-c", INTERRUPTED_IMPORT]
    done = subprocess.run(command, env=child_environment(), capture_output=True)
    assert (done.returncode, done.stderr) == (-signal.SIGINT, b"")


def test_a_flood_of_output_is_cut_short(attncore, suite):
    done = attncore("run", suite, "--kernel", f"{TORCHLESS}:floods", "--only", "seq_len=101")
    assert "first words" in done.stderr and "last words" in done.stderr
    assert done.returncode == 1 and len(done.stderr + done.stdout) < 20_000


def test_the_worker_is_killed(start, store):
    process = start()
    a_case_is_saved(store)
    kept = measurements(store)
    process.children()[0].kill()
    assert process.wait(180) == 0
    assert_complete(store, kept)


def test_the_disk_fills_up(start, rerun, store):
    process = start(program=("-c", FULL_DISK))
    assert "No space left on device; the rows saved so far are kept" in process.communicate()[1]
    assert process.returncode == 2
    assert not list(store.root.glob("**/*.tmp"))
    kept = measurements(store)
    assert rerun() == 0
    assert_complete(store, kept)


@pytest.mark.parametrize("obstacle", ["no permission", "a file in its place"])
def test_an_unwritable_folder_is_reported_before_any_measuring(
    attncore, store, suite, tmp_path, obstacle
):
    if obstacle == "a file in its place":
        store.root.touch()
    elif os.geteuid() == 0:
        pytest.skip("root writes anywhere")
    else:
        store.root.mkdir(mode=0o555)
    (tmp_path / "torchless.py").write_text("open('imported', 'w')\ndef attention(case): ...")
    result = attncore("run", suite, "--kernel", "torchless.py:attention")
    assert result.returncode == 2 and f"cannot save results in {store.root}" in result.stderr
    assert not (tmp_path / "imported").exists()


def test_two_jobs_take_turns_on_a_device_and_lose_nothing(start, store):
    both = [start("--force", "--only", "seq_len=101", "--only", "seq_len=102") for _ in range(2)]
    assert [process.wait(180) for process in both] == [0, 0]
    frames = [run.frame() for run in store.list().runs if run.origin == "measured"]
    first, second = sorted(frames, key=lambda frame: frame["measured_at"].min())
    assert len(first) == len(second) == 4
    assert first["measured_at"].max() < second["measured_at"].min()


def test_a_background_job_outlives_its_starter_and_is_resumed_after_a_kill(
    store, suite, monkeypatch
):
    command = [sys.executable, "-c", DOOMED_SERVER, suite, store.root]
    job_id, pid = subprocess.run(
        command, env=child_environment(), stdout=subprocess.PIPE
    ).stdout.split()
    folder = store.root / "jobs" / job_id.decode()
    a_case_is_saved(store)
    os.kill(int(pid), signal.SIGKILL)
    until(lambda: read_job(folder).state == "interrupted")
    kept = measurements(store)
    monkeypatch.setenv("SECONDS_FOR_A_RESULT", "0")
    again = read_job(folder).resume(store)
    until(lambda: not read_job(again.folder).active)
    assert read_job(again.folder).state == "finished"
    assert_complete(store, kept)


def test_a_second_job_queues_until_the_first_is_cancelled(store, suite):
    request = Request(load_suite(suite), device="cpu")
    first = start_job(request, store)
    assert start_job(request, store).id == first.id  # as after a second click
    second = start_job(replace(request, timeout_s=200), store)
    a_case_is_saved(store)
    kept = measurements(store)
    assert not read_job(second.folder).done
    first.cancel()
    until(lambda: not read_job(second.folder).active)
    assert [read_job(job.folder).state for job in (first, second)] == ["cancelled", "finished"]
    assert_complete(store, kept)
