"""The arithmetic that turns a trace into a time."""

from attncore.measure.trace import Activity, busy_us, in_last_launch, kernel_names, span_us

# Two kernels that overlap, one that lies inside them, a gap of 4 µs, and a copy.
PIECE = [
    Activity("main", 10, 20, launch=7),
    Activity("side", 15, 26, launch=7),
    Activity("short", 16, 18, launch=7),
    Activity("Memcpy DtoD", 30, 31, launch=7),
]


def test_the_span_runs_from_the_first_start_to_the_last_end():
    assert span_us(PIECE) == 21
    assert span_us(PIECE[:3]) == 16  # the last to start is not the last to end


def test_busy_time_counts_an_overlap_once_and_a_gap_not_at_all():
    assert busy_us(PIECE) == 17


def test_a_replay_leaves_out_the_kernels_that_refresh_the_seeds():
    assert in_last_launch([Activity("fill", 1, 2, launch=6), *PIECE]) == PIECE


def test_copies_and_fills_are_no_part_of_a_calls_kernels():
    assert kernel_names([*PIECE, Activity("Memset", 40, 41, 7)]) == ["main", "short", "side"]
