"""What a kernel's author is told: the ceiling that bounds a case, and the best options."""

import pytest

from attncore.analysis.roofline import limit_of
from attncore.analysis.views import View, load_frame
from attncore.report.text.runs import best_options_table
from tests.synthetic import result, save

LAUNCH = {"ceiling_launch_us": 2.0}


@pytest.mark.parametrize(
    ("fields", "name", "least_us"),
    [
        ({"seq_len": 4096}, "arithmetic", 4 * 8 * 4096**2 * 64 / 800e6),
        ({"workload": "decode", "kv_len": 2**16}, "bandwidth", 4 * 8 * 2**16 * 64 / 4400e3),
        ({"workload": "decode", "kv_len": 64}, "launch", 2),
    ],
)
def test_the_ceiling_that_allows_the_longest_time_bounds_a_case(fields, name, least_us):
    limit = limit_of(result("flash2", 100, columns=LAUNCH, **fields))
    assert limit == (name, pytest.approx(least_us / 100, rel=1e-3))


def test_a_wrong_result_reaches_no_ceiling():
    assert limit_of(result("flash2", 100, "wrong", columns=LAUNCH)) is None


def test_a_kernel_in_fp8_is_not_set_against_the_ceiling_of_16_bit_arithmetic():
    fp8 = {"columns": LAUNCH | {"precision": "fp8"}}
    assert limit_of(result("sage", 100, "approximate", seq_len=4096, **fp8)) is None
    decode = result("sage", 100, "approximate", workload="decode", kv_len=2**16, **fp8)
    assert limit_of(decode).name == "bandwidth"


def test_a_tuning_sweep_gives_each_case_its_fastest_options_that_passed(store):
    times = {256: (10, 20, 5), 512: (30, 15, 5), 1024: (40, 40.1, 5)}
    rows = [result("naive", 1, seq_len=n) for n in times]
    for n, by_block in times.items():
        for block, us in zip((32, 64, 128), by_block, strict=True):
            status = "wrong" if block == 128 else "ok"
            rows.append(result(f"mine.attention:block={block}", us, status, seq_len=n))
    lines = [line[1:] for line in best_options_table(View.of(load_frame([save(store, rows)])))]
    assert lines == [
        ["mine.attention:block=32", "10.0 µs", "2.00× the speed of mine.attention:block=64"],
        ["mine.attention:block=64", "15.0 µs", "2.00× the speed of mine.attention:block=32"],
        ["mine.attention:block=32", "40.0 µs", "ties with mine.attention:block=64"],
    ]
