"""Which stopped runs go on, and what they keep."""

import pytest

from attncore.result import Result, Status
from tests.store.test_losses import cut_short

KERNEL = """
from torch.nn.functional import scaled_dot_product_attention
from {helper} import FACTOR

def attention(q, k, v):
    return FACTOR * scaled_dot_product_attention(q, k, v)

attention.layout = "bhsd"
"""


def stop_after_one_case(progress):
    if progress.done > progress.cached:
        raise KeyboardInterrupt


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


def test_a_damaged_part_costs_a_stopped_run_only_that_case(run, stop, plan):
    run(only=("seq_len=32",))
    stop(force=True)
    cut_short(part := stop(force=True).path / "000001.parquet")
    assert [task.case.seq_len for task in plan().to_measure] == [32, 48]
    assert f"{part.parent.name}/{part.name}" in plan().resume_note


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
