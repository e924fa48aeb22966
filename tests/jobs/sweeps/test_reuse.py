"""Which stored results are reused, and which are measured again."""

import shutil
from dataclasses import replace
from functools import partial

import pandas as pd
import pytest

from attncore.backends import choice as choices
from attncore.backends.table import BACKENDS
from attncore.cases.bugs import Bug
from attncore.cases.suite import Suite
from attncore.cases.sweep import Sweep
from attncore.jobs.execute import run_plan
from attncore.jobs.probe import Availability
from attncore.paths import PACKAGE
from attncore.result import DeviceState, Result, Status
from attncore.store.runs import Store
from tests.jobs.sweeps.conftest import SWEEP
from tests.store.test_losses import cut_short, flip_a_bit


@pytest.mark.usefixtures("real_worker")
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


def test_another_version_of_a_library_is_measured_again(run, plan, monkeypatch):
    run()
    known = plan().machine
    upgraded = replace(known, backends=known.backends | {"naive": Availability("99")})
    monkeypatch.setattr("attncore.jobs.launch.probe", lambda *_: upgraded)
    assert len(plan().to_measure) == 3
    assert not plan(backends=("sdpa-flash",)).to_measure


@pytest.mark.parametrize(
    "file", ["libraries/naive/adapter.py", "libraries/dense.py", "masks/forms.py"]
)
def test_an_edited_adapter_is_measured_again(run, plan, tmp_path, monkeypatch, file):
    run()
    shutil.copytree(PACKAGE / "backends", tmp_path / "backends")
    monkeypatch.setattr(choices, "PACKAGE", tmp_path)
    monkeypatch.setattr(choices, "_hash_sources", choices._hash_sources.__wrapped__)
    assert not plan().to_measure
    with (tmp_path / "backends" / file).open("a") as source:
        source.write("# edited")
    assert len(plan().to_measure) == 3


def test_a_refusal_is_not_reused_once_the_table_allows_the_case(run, plan, monkeypatch):
    naive = BACKENDS["naive"]
    with monkeypatch.context() as patch:
        halves = tuple(replace(call, dtypes=["fp16"]) for call in naive.calls)
        patch.setitem(BACKENDS, "naive", replace(naive, calls=halves))
        assert dict(run().statuses) == {"ok": 3, "unsupported": 3}
        assert not plan().to_measure
    assert len(plan().to_measure) == 3


def test_a_bug_that_needs_a_gpu_shares_no_row_with_the_same_case_on_a_cpu(run):
    bug = Sweep(SWEEP, ("naive",), only_on="cuda", bug=Bug("It is wrong", "", "cuda"))
    assert dict(run(backends=("naive",)).statuses) == {"ok": 3}
    assert dict(run(suite=Suite("bugs", (bug,))).statuses) == {"unsupported": 3}
    assert dict(run(backends=("naive",)).statuses) == {"ok": 3}


@pytest.mark.parametrize(
    "result",
    [Result(Status.OOM, "planted"), Result(Status.OK, device=DeviceState(other_processes=1))],
    ids=["oom", "shared card"],
)
def test_what_another_job_may_have_caused_is_not_reused(run, plan, supervisor, monkeypatch, result):
    measure = supervisor.measure
    monkeypatch.setattr(supervisor, "measure", lambda *a, **k: measure(*a, **k) | {"naive": result})
    run()
    assert len(plan().to_measure) == 3


@pytest.mark.parametrize(
    ("changes", "status"),
    [
        ({"force": True}, Status.CRASHED),
        ({"force": True, "backends": ("naive",)}, Status.WRONG),
        ({"check_only": True}, Status.WRONG),
    ],
)
def test_the_newest_word_on_a_case_wins(run, plan, supervisor, monkeypatch, changes, status):
    run()
    run(check_only=True, only=("seq_len=32",))  # it agrees, and so changes nothing
    measure, planted = supervisor.measure, {"naive": Result(status, "planted")}
    monkeypatch.setattr(supervisor, "measure", lambda *a, **k: measure(*a, **k) | planted)
    run(only=("seq_len=16",), **changes)
    assert [task.case.seq_len for task in plan().to_measure] == [16]
    assert not plan(backends=("sdpa-flash",)).to_measure


@pytest.mark.parametrize("damage", [cut_short, partial(flip_a_bit, name="cache_key")])
def test_no_older_row_stands_in_for_those_of_a_damaged_run(run, plan, damage):
    one_case = {"only": ("seq_len=16",)}
    run(**one_case)
    damage(newer := run(force=True, **one_case).path)
    assert plan(**one_case).to_measure and newer.name in plan(**one_case).resume_note
    run(**one_case)
    assert not plan(**one_case).to_measure and not plan(**one_case).resume_note


def test_a_run_whose_times_are_damaged_is_named(run, plan):
    flip_a_bit(path := run(only=("seq_len=16",)).path)
    assert len(plan().to_measure) == 3 and path.name in plan().resume_note


@pytest.mark.usefixtures("real_worker")
def test_another_copy_of_a_library_has_other_cache_keys(plan):
    here = plan()
    naive = here.machine.backends["naive"]
    other = replace(here.machine, backends={"naive": replace(naive, origin="elsewhere")})
    case, choice = here.tasks[0].case, here.tasks[0].choices[0]
    assert naive.origin
    assert replace(here, machine=other).cache_key(case, choice) != here.cache_key(case, choice)


@pytest.mark.usefixtures("real_worker")
def test_checks_and_imports_are_never_hits(run, plan, store, supervisor, tmp_path):
    assert run(check_only=True).frame()["device_us"].isna().all()
    elsewhere = Store(tmp_path / "elsewhere")
    store.add(run_plan(plan(only=("seq_len=16",)), elsewhere, supervisor).table())
    assert len(plan().to_measure) == 3
