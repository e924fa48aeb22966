"""Text as HTML."""

import re

import pytest

from attncore.report.markup import explained, folded, heading
from tests.synthetic import HOSTILE


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("sdpa-cudnn beats sdpa.", ["sdpa-cudnn", "sdpa"]),
        ("flashinfer:backend=fa3, then flex: 2×", ["flashinfer:backend=fa3", "flex"]),
        ("flex.attention, mine.naive, flexible and my-flash2", []),
    ],
)
def test_only_whole_names_of_backends_are_explained(text, names):
    assert re.findall(r">([^<]+)</abbr>", explained(text)) == names


def test_an_explanation_has_the_options():
    assert 'title="compiled FlexAttention, with autotune=true"' in explained("flex:autotune=true")


def test_text_stays_text():
    assert "<img" not in explained(HOSTILE) + heading(HOSTILE, HOSTILE) + folded(HOSTILE, [HOSTILE])
