"""`attncore fuzz` with a real worker. No test waits for a clock to find a failure."""

import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from attncore.fuzz.draw import parse_pins
from attncore.fuzz.session import Session, fuzz_request
from attncore.paths import child_environment

PLANTED = Path(__file__).with_name("planted.py")
TORCHLESS = Path(__file__).parents[1] / "jobs" / "torchless.py"
# These leave two cases to draw, so that the search ends by itself.
TWO_CASES = (
    "workload=dense phase=fwd dtype=fp16 batch=1 heads=1 head_dim=64 head_dim_v=64 causal=false "
    "window=none chunk=none scale=none softcap=none sinks=false dropout=0 deterministic=false "
    "row_pad=0 packed_qkv=false inputs=normal seed=0 seq_len=8 kv_len=64 kv_len=65"
)


def test_a_crash_is_survived_stored_and_reproduced(attncore, store, tmp_path):
    pins = [f"--only={pin}" for pin in TWO_CASES.split()]
    kernel = f"{PLANTED}:segfaults_on_a_tail"
    done = attncore("fuzz", "--kernel", kernel, "--seconds=500", "--device=cpu", "--label=a", *pins)
    assert done.returncode == 1, done.stderr
    assert "crashed on dense fwd fp16 B1 S8 KV65 H1 D64" in done.stdout
    run = store.find()
    rows = run.frame()
    assert (run.suite, run.label) == ("fuzz", "a")
    assert rows[["kv_len", "status"]].to_numpy().tolist() == [[65, "crashed"], [64, "ok"]]

    command = re.search(r"echo .*", done.stdout)[0]
    again = subprocess.run(
        command.replace("| attncore", f"| {shlex.quote(sys.executable)} -m attncore"),
        shell=True,
        env=child_environment() | {"ATTNCORE_RESULTS": str(store.root)},
        cwd=tmp_path,
        capture_output=True,
    )
    assert again.returncode == 1
    columns = ["case_id", "backend", "status"]
    assert store.find().id != run.id
    assert store.find().frame()[columns].equals(rows[columns].head(1))
    assert os.listdir(tmp_path) == ["results"]


@pytest.mark.usefixtures("torch_free_worker")
def test_the_deadline_breaks_off_a_hang(store):
    def report(activity):
        if "KV65" in activity:  # the deadline comes a moment after the worker is asked
            signal.setitimer(signal.ITIMER_REAL, 0.5)

    request = fuzz_request([], [f"{TORCHLESS}:hangs"], device="cpu", timeout_s=900)
    pins = parse_pins(TWO_CASES.replace("seq_len=8 kv_len=64", "seq_len=32").split())
    session = Session(request, pins, 500, 0, report)
    assert session.run(store) is None
    assert "KV65" in session.cut_short[0]
    assert signal.getitimer(signal.ITIMER_REAL) == (0, 0)
    assert not list(store.root.glob("*.partial"))


def test_it_fails_if_no_case_ran(attncore):
    done = attncore("fuzz", "--backend=sdpa-math", "--seconds=0.01", "--device=cpu")
    assert done.returncode == 1
    assert "no case ran" in done.stdout.lower()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "say what to fuzz"),
        (["--backend=flash"], "did you mean"),
        (["--backend=sdpa", "--seconds=nan"], "above 0"),
    ],
)
def test_bad_input_is_named(attncore, arguments, words):
    done = attncore("fuzz", *arguments)
    assert (done.returncode, words in done.stderr) == (2, True)
