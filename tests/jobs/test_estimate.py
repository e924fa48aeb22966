import pytest

from attncore.jobs.estimate import seconds_left
from attncore.report.units import expected_wait

GUESSES = [1.0] * 200


def test_before_any_task_the_guesses_stand():
    assert seconds_left([1.0, 2.0, 4.0], []) == 7


def test_the_few_tasks_that_compile_count_toward_the_time_left():
    times = [1.0, 1.0, 1.0, 1.0, 11.0] * 40
    assert seconds_left(GUESSES, times[:100]) == pytest.approx(sum(times[100:]))


def test_a_slow_first_task_does_not_stand_for_all_the_others():
    assert seconds_left(GUESSES, [51.0]) == pytest.approx(2 * 199)


def test_a_slow_start_is_forgotten():
    assert seconds_left(GUESSES, [9.0] * 50 + [1.0] * 50) == pytest.approx(100)


def test_the_wait_for_a_gpu_says_what_it_leaves_out():
    assert expected_wait(180, "cuda") == "about 3 min, plus any compiling"
    assert expected_wait(180, "cpu") == "about 3 min"
