"""What can be told from the name in a row's `backend`."""

import pytest

from attncore.backends.series import Series
from attncore.cases.build import make_case
from tests.backends.matrix import CASES


@pytest.mark.parametrize(
    ("name", "base", "is_kernel", "is_library"),
    [
        ("sglang:splits=8", "sglang", False, True),
        ("flash3", "flash3", False, True),  # stored results have it
        ("mine.attention:device=cuda:0", "mine.attention", True, False),
        ("imported:eps=0.5", "imported", False, False),
    ],
)
def test_a_name_is_a_library_a_kernel_or_neither(name, base, is_kernel, is_library):
    series = Series.parse(name)
    assert (series.base, series.is_kernel, series.is_library) == (base, is_kernel, is_library)


def test_an_option_can_change_what_is_refused():
    names = ("flashinfer", "flashinfer:backend=xqa", "mine.attention", "flash3")
    refused = [name for name in names if Series.parse(name).refusal(make_case(CASES["mixed"]), 9)]
    assert refused == ["flashinfer:backend=xqa"]
