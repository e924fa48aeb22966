import itertools
import math
import random
from dataclasses import replace
from pathlib import Path

import pytest

from attncore.backends.load import Library
from attncore.intervals import converged, median_interval
from attncore.measure import timing

on_gpu = pytest.mark.parametrize(
    "device", [pytest.param("cuda:0", marks=pytest.mark.gpu)], indirect=True
)


@pytest.mark.parametrize("count", [6, 9, 24, 150])
def test_the_interval_holds_the_true_median_95_times_in_100(count):
    draw = random.Random(count)
    intervals = [median_interval([draw.expovariate(1) for _ in range(count)]) for _ in range(2000)]
    held = sum(low <= math.log(2) <= high for _, low, high in intervals) / len(intervals)
    assert 0.94 <= held <= 0.985


def test_convergence_needs_six_samples_within_a_percent():
    assert converged([100, 100.5, 99.5, 100, 100.9, 99.2])
    assert not converged([100] * 5)
    assert not converged([100, 100, 100, 100, 100, 102])


@pytest.mark.parametrize("phase", ["fwd", "bwd", "fwd_bwd"])
def test_a_timed_row_keeps_its_samples_and_says_how_it_was_timed(measure, device, phase):
    for row in measure("naive", "sdpa-flash", timed=True, seq_len=128, phase=phase):
        assert row["status"] == "ok"
        assert row["timing_method"] == ("graph" if device.type == "cuda" else "wall")
        assert len(row["device_samples_us"]) >= 6
        assert 0 < row["device_low_us"] <= row["device_us"] <= row["device_high_us"]
        assert bool(row.get("kernels")) == (device.type == "cuda")


def test_planning_is_timed_warm(measure, monkeypatch):
    now_s, costs_s = [0.0], itertools.chain([1e-3] * 10, itertools.repeat(1e-4))
    ticks, prepare = itertools.count(step=1e-3), Library.prepare

    def replan():
        now_s[0] += next(costs_s)

    monkeypatch.setattr(timing, "perf_counter", lambda: now_s[0] + next(ticks))
    monkeypatch.setattr(Library, "prepare", lambda *given: replace(prepare(*given), replan=replan))
    (row,) = measure("naive", timed=True, seq_len=16)
    assert row["plan_us"] == pytest.approx(100 + 1000 / timing._PLANS)  # and one tick of the clock


def test_the_wall_clock_reads_a_call_of_known_length(measure, monkeypatch, device):
    """The call moves a made-up clock on by 250 µs, so that the test depends on no real time."""
    if device.type != "cpu":
        pytest.skip("a GPU has its own test")
    now_s, prepare = [0.0], Library.prepare

    def slowed(*given):
        prepared = prepare(*given)

        def call():
            now_s[0] += 250e-6
            return prepared.call()

        return replace(prepared, call=call)

    monkeypatch.setattr(timing, "perf_counter", lambda: now_s[0])
    monkeypatch.setattr(Library, "prepare", slowed)
    (row,) = measure("naive", timed=True, seq_len=16)
    assert (row["device_us"], row["call_us"], row["converged"]) == (250, 250, True)


@on_gpu
@pytest.mark.parametrize("graphs", [True, False])
def test_the_device_clock_reads_a_kernel_of_known_length(measure, graphs):
    kernels = (f"{Path(__file__).with_name('waiting.py')}:waits_{us}_us" for us in (100, 400))
    short, long = measure(*kernels, timed=True, graphs=graphs, seq_len=1)
    assert short["timing_method"] == ("graph" if graphs else "profiler")
    assert long["device_us"] - short["device_us"] == pytest.approx(300, abs=3)
    assert 100 <= short["device_us"] < 110
    assert long["call_us"] == pytest.approx(400, rel=0.1)


def test_peak_memory_counts_the_scores_that_naive_stores(measure):
    plain, flash = measure("naive", "sdpa-flash", timed=True, seq_len=1024, dtype="bf16")
    scores, output = 2 * 1024 * 1024 * 2, 2 * 1024 * 64 * 2
    assert plain["peak_bytes"] >= 2 * scores
    assert output <= flash["peak_bytes"] < scores
    assert plain["input_bytes"] == flash["input_bytes"] == 3 * output


def test_a_case_too_large_for_the_machine_is_not_tried(measure):
    (row,) = measure("naive", seq_len=2**20, heads=64)
    assert row["status"] == "oom"
    assert row["reason"].startswith("not tried")


@on_gpu
@pytest.mark.parametrize("kernel", [":reads_a_value_on_the_host", ":synchronises_the_device"])
def test_a_kernel_that_cannot_be_captured_moves_the_whole_case_to_the_profiler(measure, kernel):
    rows = measure("sdpa-flash", kernel, timed=True, seq_len=256)
    assert [(row["status"], row["timing_method"]) for row in rows] == [("ok", "profiler")] * 2
    (after,) = measure("sdpa-flash", timed=True, seq_len=256, dropout=0.1)
    assert (after["status"], after["timing_method"]) == ("ok", "graph")


@on_gpu
def test_events_take_over_when_the_profiler_sees_nothing(measure, monkeypatch):
    monkeypatch.setattr("attncore.measure.trace.mark", lambda: None)
    (row,) = measure("sdpa-flash", timed=True, seq_len=256)
    assert (row["status"], row["timing_method"]) == ("ok", "events")
