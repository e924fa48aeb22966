"""A real Ray cluster of CPU nodes. Its nodes, and every driver here, use loopback alone."""

import contextlib
import ipaddress
import json
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path

import psutil
import pytest
from filelock import FileLock

from attncore.cases.real import TensorShapes
from attncore.paths import PACKAGE, child_environment

pytest.importorskip("ray")

PATIENCE_S = 180
LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
SUITE = """
backends = ["sdpa"]
[[sweep]]
dtype = "fp32"
heads = 2
head_dim = 16
seq_len = [8, 16, 24, 32, 40, 48]
"""
# Each node announces its first case, and holds it until the test lets it go on.
HELPER = """
import os, pathlib, time

def hold(seq_len):
    signals = pathlib.Path(os.environ["SIGNALS"])
    (signals / os.environ["NODE"]).write_text(f"{seq_len} {__file__}")
    while not (signals / "go").exists():
        time.sleep(0.05)
"""
KERNEL = """
from torch.nn.functional import scaled_dot_product_attention
from helper import hold

def attention(q, k, v):
    hold(q.shape[2])
    return scaled_dot_product_attention(q, k, v)

attention.layout = "bhsd"
"""
TORCHLESS = "from helper import hold\ndef attention(case): hold(case['seq_len'])"
FILES = {"six.toml": SUITE, "helper.py": HELPER, "mine.py": KERNEL, "torchless.py": TORCHLESS}


def wait_until(condition, process):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.1)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def family(process):
    try:
        return [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def kill(process):
    for member in family(process) if process.poll() is None else ():
        with contextlib.suppress(psutil.NoSuchProcess):
            member.kill()
    process.wait()


def each(process, ask):
    answers = []
    for member in family(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            answers += ask(member)
    return answers


def sockets(process):
    return each(process, psutil.Process.net_connections)


def assert_private(process):
    hosts = {end.ip for found in sockets(process) for end in (found.laddr, found.raddr) if end}
    commands = " ".join(each(process, psutil.Process.cmdline))
    assert hosts and all(ipaddress.ip_address(h.removeprefix("::ffff:")).is_loopback for h in hosts)
    assert "raylet" in commands and "dashboard.py" not in commands


@pytest.fixture
def spawn(tmp_path, store):
    """spawn(NAME, *python_arguments): a process with its own temporary folder and locks."""
    root, processes = Path(tempfile.mkdtemp(dir="/tmp")), []  # short, for Ray's sockets
    token = secrets.token_hex()
    (tmp_path / "signals").mkdir()
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)

    def start(name, *arguments, cwd=tmp_path, **variables):
        (root / name).mkdir(exist_ok=True)
        variables |= {
            "NODE": name,
            "SIGNALS": str(tmp_path / "signals"),
            "TMPDIR": str(root / name),
            "ATTNCORE_LOCKS": str(root / name),
        }
        variables |= {"ATTNCORE_RESULTS": str(store.root), "RAY_TMPDIR": str(root)}
        variables |= {"HOME": str(root), "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token}
        with (tmp_path / f"{name}.log").open("w") as log:
            processes.append(
                subprocess.Popen(
                    [sys.executable, *map(str, arguments)],
                    cwd=cwd,
                    stdout=log,
                    stderr=log,
                    env=child_environment() | variables,
                )
            )
        return processes[-1]

    yield start
    for process in reversed(processes):
        kill(process)
    print(*(log.read_text() for log in tmp_path.glob("*.log")))
    shutil.rmtree(root, ignore_errors=True)


def start_node(spawn, tmp_path, name, port, gpus=0, **variables):
    node = spawn(name, Path(__file__).with_name("ray_node.py"), port, gpus, cwd="/", **variables)
    wait_until(lambda: "node is up" in (tmp_path / f"{name}.log").read_text(), node)
    return node


@pytest.mark.usefixtures("torch_free_worker")
@pytest.mark.slow
def test_two_nodes_driven_from_outside_and_one_is_killed(spawn, store, tmp_path):
    port, client_port = free_port(), free_port()
    head = start_node(spawn, tmp_path, "head", port)
    second = start_node(spawn, tmp_path, "second", port)
    # Ray's usual proxy for clients tries out ports on every interface; this mode does not.
    door = spawn(
        "door",
        "-m",
        "ray.util.client.server",
        f"--address=127.0.0.1:{port}",
        "--mode=legacy",
        "--host=127.0.0.1",
        f"--port={client_port}",
        cwd="/",
        **LOOPBACK,
    )
    wait_until(lambda: any(c.laddr.port == client_port for c in sockets(door)), door)
    run = ("-m", "attncore", "run", "six.toml", "--ray")
    driver = spawn(
        "driver",
        *run,
        f"ray://127.0.0.1:{client_port}",
        "--kernel",
        "torchless.py:attention",
        **LOOPBACK,
    )
    signals = tmp_path / "signals"
    wait_until(lambda: sum(bool(file.read_text()) for file in signals.iterdir()) == 2, driver)
    assert_private(head)
    assert_private(second)
    held, kernel_file = (signals / "second").read_text().split()
    assert not Path(kernel_file).is_relative_to(tmp_path)  # it was sent, not read from here
    kill(second)
    (signals / "go").touch()
    assert driver.wait(PATIENCE_S) == 0

    saved = store.find()
    rows = saved.frame()
    assert sorted(zip(rows["seq_len"], rows["backend"], rows["status"], strict=True)) == [
        (n, backend, "ok") for n in range(8, 49, 8) for backend in ("sdpa", "torchless.attention")
    ]
    assert (rows.groupby("case_id")["sitting_id"].nunique() == 1).all()
    assert f"was lost during dense fwd fp32 B1 S{held} " in store.log_path(saved.id).read_text()

    assert set(rows["cpu_threads"]) == {1}

    # While another job has the head's CPU, a new node with another environment does the work.
    start_node(spawn, tmp_path, "third", port, OMP_NUM_THREADS="2")
    (tmp_path / "qkv").mkdir()
    shapes = TensorShapes(1, 20, 20, 2, 2, 16, 16, "fp32", None, None, "made up")
    (tmp_path / "qkv" / "query.pt").write_text(json.dumps(asdict(shapes)))
    locks = psutil.Process(head.pid).environ()["ATTNCORE_LOCKS"]
    with FileLock(Path(locks, "attncore-cpu.lock")):
        driver = spawn("driver", *run, f"127.0.0.1:{port}", "--tensors", "qkv", **LOOPBACK)
        assert driver.wait(PATIENCE_S) == 0
    [row] = store.find().frame().to_dict("records")
    assert (row["seq_len"], row["cpu_threads"]) == (20, 2)

    # The nodes still have the files that they loaded, so the result is reused.
    driver = spawn("driver", *run, f"127.0.0.1:{port}", "--tensors", "qkv", **LOOPBACK)
    assert driver.wait(PATIENCE_S) == 0
    assert list(store.find().frame()["measurement_id"]) == [row["measurement_id"]]

    # GPUs are used if there are any, and one that does not work never turns into CPU times.
    with_torch = {"PYTHONPATH": str(PACKAGE.parent), "CUDA_VISIBLE_DEVICES": "99"}
    start_node(spawn, tmp_path, "gpus", port, gpus=1, **with_torch)
    assert spawn("driver", *run, f"127.0.0.1:{port}", **LOOPBACK).wait(PATIENCE_S) == 2
    log = (tmp_path / "driver.log").read_text()
    assert "no node can measure: device: there is no cuda:0" in log


def test_local_is_private_and_leaves_nothing_behind(spawn, store, tmp_path):
    arguments = ("run", "six.toml", "--ray", "local", "--kernel", "mine.py:attention")
    driver = spawn("driver", "-m", "attncore", *arguments, "--device", "cpu")
    wait_until((tmp_path / "signals" / "driver").exists, driver)
    assert_private(driver)
    started = family(driver)[1:]
    (tmp_path / "signals" / "go").touch()
    assert driver.wait(PATIENCE_S) == 0
    assert dict(store.find().statuses) == {"ok": 12}
    left = psutil.wait_procs(started, timeout=10)[1]
    assert [p.cmdline() for p in left if p.status() != psutil.STATUS_ZOMBIE] == []


@pytest.mark.gpu
def test_local_measures_on_this_machines_cards(spawn, store):
    driver = spawn("driver", "-m", "attncore", "run", "six.toml", "--ray", "local")
    assert driver.wait(PATIENCE_S) == 0
    rows = store.find().frame()
    assert list(rows["status"]) == ["ok"] * 6 and set(rows["device_type"]) == {"cuda"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--ray", "127.0.0.1:{port}"], "nothing answers at 127.0.0.1:"),
        (["--ray", "gpu server"], "must be local, auto, HOST:PORT or ray://HOST:PORT"),
        (["--ray", "local", "--device", "cuda:1"], "Ray hands out the cards"),
        (["--ray", "local", "--once"], "cannot go with --ray"),
    ],
)
def test_bad_input(attncore, options, message):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        port = unheard.getsockname()[1]
        result = attncore("run", "quick", *(option.format(port=port) for option in options))
    assert result.returncode == 2 and message in result.stderr
