"""The cache, through whole sweeps. The results are made up, unless a test takes `real_worker`."""

import shutil
import uuid
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd
import pytest

from attncore.backends import choice as choices
from attncore.backends.table import BACKENDS
from attncore.cases.bugs import Bug
from attncore.cases.suite import Suite
from attncore.cases.sweep import Sweep
from attncore.errors import InputError
from attncore.jobs.execute import device_to_ourselves, run_plan
from attncore.jobs.launch import make_plan
from attncore.jobs.probe import Availability
from attncore.jobs.request import Request
from attncore.jobs.supervisor import Supervisor
from attncore.paths import PACKAGE
from attncore.result import DeviceState, Result, Status
from attncore.store.runs import Store
from tests.store.test_losses import cut_short, flip_a_bit

SWEEP = {"seq_len": [16, 32, 48], "heads": 1, "head_dim": 8, "dtype": "fp32"}
REQUEST = Request(Suite("tiny", (Sweep(SWEEP),), ("naive", "sdpa-flash")), device="cpu")
KERNEL = """
from torch.nn.functional import scaled_dot_product_attention
from {helper} import FACTOR

def attention(q, k, v):
    return FACTOR * scaled_dot_product_attention(q, k, v)

attention.layout = "bhsd"
"""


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


def stop_after_one_case(progress):
    if progress.done > progress.cached:
        raise KeyboardInterrupt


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


def test_a_damaged_part_costs_a_stopped_run_only_that_case(run, stop, plan):
    run(only=("seq_len=32",))
    stop(force=True)
    cut_short(part := stop(force=True).path / "000001.parquet")
    assert [task.case.seq_len for task in plan().to_measure] == [32, 48]
    assert f"{part.parent.name}/{part.name}" in plan().resume_note


@pytest.mark.usefixtures("real_worker")
def test_another_copy_of_a_library_has_other_cache_keys(plan):
    here = plan()
    naive = here.machine.backends["naive"]
    other = replace(here.machine, backends={"naive": replace(naive, origin="elsewhere")})
    case, choice = here.tasks[0].case, here.tasks[0].choices[0]
    assert naive.origin
    assert replace(here, machine=other).cache_key(case, choice) != here.cache_key(case, choice)


def test_the_lock_is_the_same_under_any_temporary_folder(tmp_path, monkeypatch):
    def give_up():
        raise TimeoutError

    monkeypatch.delenv("ATTNCORE_LOCKS")
    card = f"made-up-{uuid.uuid4().hex}"
    try:
        with device_to_ourselves(card, give_up):
            monkeypatch.setenv("TMPDIR", str(tmp_path))
            monkeypatch.setattr("tempfile.tempdir", None)
            with pytest.raises(TimeoutError), device_to_ourselves(card, give_up):
                pass
    finally:
        Path(f"/tmp/attncore-{card}.lock").unlink(missing_ok=True)


def test_a_lock_that_cannot_be_made_says_what_to_set(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("ATTNCORE_LOCKS", str(tmp_path / "file"))
    with pytest.raises(InputError, match="set ATTNCORE_LOCKS"), device_to_ourselves("cpu", print):
        pass


@pytest.mark.usefixtures("real_worker")
def test_the_difference_from_another_baseline_is_not_passed_off_as_this_ones(run):
    assert run().frame()["max_abs_diff"].notna().all()
    again = run(backends=("sdpa-flash", "naive")).frame()
    assert set(again["baseline"]) == {"sdpa-flash"} and again["max_abs_diff"].isna().all()


def test_a_chosen_window_keeps_the_full_one_that_its_speedup_needs(plan):
    sizes = {"canvas": "1x2x8", "tile": "1x2x2", "tile_window": ["1x1x1", "1x1x3", "9x9x9"]}
    suite = Suite("video", (Sweep({"workload": "video", "heads": 1, "head_dim": 8} | sizes),))
    for check_only, windows in ((False, [(1, 1, 1), (9, 9, 9)]), (True, [(1, 1, 1)])):
        tasks = plan(suite=suite, only=("tile_window=1x1x1",), check_only=check_only).tasks
        assert [task.case.tile_window for task in tasks] == windows


def test_checks_on_a_cpu_do_not_wait_for_a_job_that_is_timing(run, plan):
    def never_waits(progress):
        assert not progress.waiting

    with device_to_ourselves(plan().machine.device_key, lambda: None):
        assert dict(run(never_waits, check_only=True).statuses) == {"ok": 6}
        with pytest.raises(AssertionError):
            run(never_waits)


@pytest.mark.usefixtures("real_worker")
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
    store.log_path(unfinished.id).parent.mkdir(exist_ok=True)
    store.log_path(unfinished.id).write_text("printed before")
    finished = run()
    assert kept < set(finished.frame()["measurement_id"])
    assert "printed before" in store.log_path(finished.id).read_text()
    assert {path.stem for path in store.root.rglob("*.*")} == {finished.id}


@pytest.fixture
def kernel(tmp_path):
    """A kernel whose code is partly in a neighbouring file."""
    (tmp_path / f"{tmp_path.name}.py").write_text("FACTOR = 1")
    (tmp_path / "mine.py").write_text(KERNEL.format(helper=tmp_path.name))
    return f"{tmp_path}/mine.py:attention"


@pytest.fixture
def stop(run, store):
    def run_one_case(**changes):
        with pytest.raises(KeyboardInterrupt):
            run(stop_after_one_case, **changes)
        return store.find()

    return run_one_case


def own_runs(store):
    return [run for run in store.list().runs if run.origin == "measured"]


@pytest.mark.parametrize("option", ["kernels", "force", "check_only"])
def test_a_run_that_ignores_the_cache_is_resumed_too(run, stop, plan, store, kernel, option):
    changes = {option: (kernel,) if option == "kernels" else True}
    first = set(stop(**changes).frame()["measurement_id"])
    assert len(plan(**changes, resume=False).to_measure) == 3
    second = set(stop(**changes).frame()["measurement_id"])
    assert len(own_runs(store)) == 1
    finished = run(**changes)
    assert first < second < set(finished.frame()["measurement_id"])
    assert own_runs(store) == [finished]
    assert len(plan(**changes).to_measure) == 3


def test_a_changed_kernel_starts_again_and_says_why(stop, plan, kernel, tmp_path):
    stopped = stop(kernels=(kernel,))
    (tmp_path / f"{tmp_path.name}.py").write_text("FACTOR = 2")
    again = plan(kernels=(kernel,))
    assert len(again.to_measure) == 3
    assert f"{stopped.id} is not resumed: mine.attention, or what it" in again.resume_note


def test_a_resumed_run_keeps_no_row_that_a_later_one_contradicts(
    run, stop, plan, supervisor, monkeypatch
):
    stop(force=True)
    monkeypatch.setattr(supervisor, "measure", lambda *_, **__: {"naive": Result(Status.WRONG)})
    run(check_only=True, backends=("naive",))
    again = plan(force=True)
    assert len(again.to_measure) == 3 and "a later run" in again.resume_note


def test_force_and_a_new_label_do_not_take_over_another_run(stop, plan, kernel):
    stop()
    assert "it used the cache" in plan(force=True).resume_note
    stop(kernels=(kernel,), label="v1")
    again = plan(kernels=(kernel,), label="v2")
    assert len(again.to_measure) == 3 and "another label" in again.resume_note


def test_a_run_in_progress_is_not_resumed_by_a_second_job(run, plan):
    def look(progress):
        assert len(plan(force=True).to_measure) == 3

    run(look, force=True)


def test_a_relabelled_run_is_resumed_under_its_new_label(run, stop, store):
    store.set_label(stop(label="first"), "better")
    stop(label="first")
    finished = run(label="first")
    assert own_runs(store) == [finished]
    assert set(finished.frame()["label"]) == {"better"}


def test_a_crash_is_kept_when_resuming_and_retried_afterwards(run, plan, supervisor, monkeypatch):
    measure = supervisor.measure
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        crashed = {"naive": Result(Status.CRASHED, "planted")}
        patch.setattr(supervisor, "measure", lambda *a, **k: measure(*a, **k) | crashed)
        run(stop_after_one_case)
    assert dict(run().statuses) == {"ok": 5, "crashed": 1}
    assert [task.case.seq_len for task in plan().to_measure] == [16]


@pytest.mark.usefixtures("real_worker")
def test_a_baseline_that_is_not_installed_gives_way_and_says_so(run):
    frame = run(suite=replace(REQUEST.suite, baseline="flash2"), only=("seq_len=16",)).frame()
    assert dict(zip(frame["backend"], frame["status"], strict=True))["flash2"] == "unavailable"
    assert set(frame["baseline"]) == {"naive"}
    assert set(frame["baseline_note"]) == {"flash2 is not available here, so the baseline is naive"}
