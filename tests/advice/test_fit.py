"""The fit of one backend's times on a grid, and its error. The times are made up here."""

import random

import pytest

from attncore.advice.fit import Fit, StepSizes
from attncore.cases import work
from attncore.cases.build import make_case
from tests.advice.made_up import question, roofline


def decode(lengths):
    return make_case({"workload": "decode", "lengths": lengths, "heads": [32, 8], "head_dim": 128})


@pytest.fixture(scope="module")
def grid_decodes():
    cases = question(grid=True).plan.cases
    return list({case: None for case in cases if case.workload == "decode"})


def test_skew_is_an_input(grid_decodes):
    def us(case):  # a kernel that does not split a long request
        return 10 + max(sum(case.key_lengths), 16 * case.kv_len) / 1000

    fit = Fit([StepSizes.of(case) for case in grid_decodes], list(map(us, grid_decodes)))
    even, skewed = decode([10_000] * 32), decode([165_000] + [5000] * 31)
    assert us(skewed) > 8 * us(even)
    for case in (even, skewed):
        assert fit.time(StepSizes.of(case)) == pytest.approx(us(case), rel=0.01)


def test_the_error_is_that_on_steps_which_the_fit_has_not_seen(grid_decodes):
    steps, noise = [StepSizes.of(case) for case in grid_decodes], random.Random(0)
    times = [roofline(case) * noise.uniform(0.8, 1.2) for case in grid_decodes]
    fit = Fit(steps, times)
    on_its_own = [abs(fit.time(step) / us - 1) for step, us in zip(steps, times, strict=True)]
    assert sum(on_its_own) / len(steps) < 0.03
    assert all(0.06 < fit.error(step) < 0.25 for step in steps)


def test_a_kernel_that_stops_splitting_at_some_batch_is_estimated_on_both_sides(grid_decodes):
    def us(case):
        unsplit = 64 * case.kv_len if case.batch > 64 else 0
        return 10 + max(sum(case.key_lengths), unsplit) / 1000

    fit = Fit([StepSizes.of(case) for case in grid_decodes], list(map(us, grid_decodes)))
    below, above = (decode([100_000] + [2000] * others) for others in (60, 70))
    assert us(above) > 20 * us(below)
    for case in (below, above):
        assert fit.time(StepSizes.of(case)) == pytest.approx(us(case), rel=0.01)


def test_a_miss_counts_most_in_the_error_of_the_steps_near_it(grid_decodes):
    def us(case):  # many short requests take five times what the rest would suggest
        return roofline(case) * (5 if case.key_lengths == (128,) * 256 else 1)

    fit = Fit([StepSizes.of(case) for case in grid_decodes], list(map(us, grid_decodes)))
    near, far = (StepSizes.of(decode(lengths)) for lengths in ([200] * 200, [100_000] * 4))
    assert fit.error(near) > 4 * fit.error(far) > 0


def test_sizes_count_the_keys_that_a_window_shows():
    fields = {"requests": "q1s50_q1s9000_q100s300", "heads": 8, "head_dim": 64, "window": 128}
    sizes = StepSizes.of(make_case(fields))
    assert sizes == StepSizes(2, 9050, 9000, 50 + 128, 128, 100, 300, 100 * 128)
    assert sizes.pairs + sizes.chunk_pairs == work.pairs(make_case(fields))
