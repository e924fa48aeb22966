"""What the speedups and differences of a sweep are against."""

from dataclasses import replace

import pytest

from attncore.cases.suite import Suite
from attncore.cases.sweep import Sweep
from tests.jobs.sweeps.conftest import REQUEST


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


@pytest.mark.usefixtures("real_worker")
def test_a_baseline_that_is_not_installed_gives_way_and_says_so(run):
    frame = run(suite=replace(REQUEST.suite, baseline="flash2"), only=("seq_len=16",)).frame()
    assert dict(zip(frame["backend"], frame["status"], strict=True))["flash2"] == "unavailable"
    assert set(frame["baseline"]) == {"naive"}
    assert set(frame["baseline_note"]) == {"flash2 is not available here, so the baseline is naive"}
