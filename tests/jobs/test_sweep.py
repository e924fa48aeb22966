"""The cache, through real sweeps on one worker."""

from dataclasses import replace

import pandas as pd
import pytest

from attncore.cases.suite import Suite
from attncore.jobs.plan import make_plan
from attncore.jobs.request import Request
from attncore.jobs.supervisor import Supervisor
from attncore.jobs.sweep import run_plan
from attncore.result import Result, Status
from attncore.store.runs import Store

SWEEP = {"seq_len": [16, 32, 48], "heads": 1, "head_dim": 8, "dtype": "fp32"}
REQUEST = Request(Suite("tiny", (SWEEP,), ("naive", "sdpa-flash")), device="cpu")


@pytest.fixture(scope="module")
def supervisor():
    with Supervisor("cpu") as running:
        yield running


@pytest.fixture
def plan(store, supervisor):
    return lambda **changes: make_plan(replace(REQUEST, **changes), store, supervisor)


@pytest.fixture
def run(store, supervisor, plan):
    return lambda *report, **changes: run_plan(plan(**changes), store, supervisor, *report)


def stop_after_one_case(progress):
    if progress.done > progress.cached:
        raise KeyboardInterrupt


def test_a_rerun_reuses_every_row_under_its_first_identity(run, plan):
    first = run(label="a").frame()
    assert not plan().to_measure
    second = run(label="b").frame()
    own = ["run_id", "label", "run_started_at"]
    pd.testing.assert_frame_equal(first.drop(columns=own), second.drop(columns=own))
    assert set(second["label"]) == {"b"}
    assert len(plan(force=True).to_measure) == 3


def test_a_case_is_reused_only_from_backends_timed_together(run, plan):
    run(only=("seq_len=16",))
    run(only=("seq_len=16",), backends=("naive", "sdpa-math"))
    assert not plan(only=("seq_len=16",), backends=("sdpa-flash",)).to_measure
    assert plan(only=("seq_len=16",), backends=("sdpa-flash", "sdpa-math")).to_measure


@pytest.mark.parametrize("column", ["device", "driver", "torch", "triton", "method_version"])
def test_the_cache_key_follows_the_environment(plan, column):
    here = plan()
    elsewhere = replace(here.machine, environment=here.machine.environment | {column: "other"})
    case, choice = here.tasks[0].case, here.tasks[0].choices[0]
    assert replace(here, machine=elsewhere).cache_key(case, choice) != here.cache_key(case, choice)


def test_checks_and_imports_are_never_hits(run, plan, store, supervisor, tmp_path):
    assert run(check_only=True).frame()["device_us"].isna().all()
    elsewhere = Store(tmp_path / "elsewhere")
    store.add(run_plan(plan(only=("seq_len=16",)), elsewhere, supervisor).table())
    assert len(plan().to_measure) == 3


def test_an_interrupted_run_is_resumed_and_then_replaced(run, plan, store):
    with pytest.raises(KeyboardInterrupt):
        run(stop_after_one_case)
    unfinished = store.find()
    kept = set(unfinished.frame()["measurement_id"])
    assert (unfinished.finished, len(kept), len(plan().to_measure)) == (False, 2, 2)
    assert len(plan(force=True, resume=True).to_measure) == 2
    finished = run()
    assert kept < set(finished.frame()["measurement_id"])
    assert [path.name for path in store.root.iterdir()] == [f"{finished.id}.parquet"]


def test_a_crash_is_kept_when_resuming_and_retried_afterwards(run, plan, supervisor, monkeypatch):
    measure = supervisor.measure
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        crashed = {"naive": Result(Status.CRASHED, "planted")}
        patch.setattr(supervisor, "measure", lambda *a, **k: measure(*a, **k) | crashed)
        run(stop_after_one_case)
    assert dict(run().statuses) == {"ok": 5, "crashed": 1}
    assert [task.case.seq_len for task in plan().to_measure] == [16]


def test_a_baseline_that_is_not_installed_gives_way_and_says_so(run):
    frame = run(suite=replace(REQUEST.suite, baseline="flash3"), only=("seq_len=16",)).frame()
    assert dict(zip(frame["backend"], frame["status"], strict=True))["flash3"] == "unavailable"
    assert set(frame["baseline"]) == {"naive"}
    assert set(frame["baseline_note"]) == {"flash3 is not available here, so the baseline is naive"}
