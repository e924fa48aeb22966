"""Whole sweeps. The results are made up, unless a test takes `real_worker`."""

from dataclasses import replace

import pytest

from attncore.cases.suite import Suite
from attncore.cases.sweep import Sweep
from attncore.jobs.execute import run_plan
from attncore.jobs.launch import make_plan
from attncore.jobs.request import Request
from attncore.jobs.supervisor import Supervisor

SWEEP = {"seq_len": [16, 32, 48], "heads": 1, "head_dim": 8, "dtype": "fp32"}

REQUEST = Request(Suite("tiny", (Sweep(SWEEP),), ("naive", "sdpa-flash")), device="cpu")


@pytest.fixture(scope="module")
def real_worker():
    with Supervisor("cpu") as running:
        yield running


@pytest.fixture(scope="module")
def quick_worker():
    with Supervisor("cpu") as running:
        yield running


@pytest.fixture
def supervisor(request, quick_worker, monkeypatch):
    """Each starts its process when it is first asked."""
    if "real_worker" in request.fixturenames:
        return request.getfixturevalue("real_worker")
    request.getfixturevalue("torch_free_worker")
    monkeypatch.setenv("SECONDS_FOR_A_RESULT", "0")
    return quick_worker


@pytest.fixture
def plan(store, supervisor):
    return lambda **changes: make_plan(replace(REQUEST, **changes), store, supervisor)


@pytest.fixture
def run(store, supervisor, plan):
    return lambda *report, **changes: run_plan(plan(**changes), store, supervisor, *report)
