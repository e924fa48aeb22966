import pytest

from attncore.measure.guard import failure
from attncore.measure.messages import without_colour

RED, END = "\x1b[91m\x1b[1m", "\x1b[0m"


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        ("no good\nsecond line", "no good"),
        ("CUDA error: invalid argument\nCompile with", "CUDA error: invalid argument"),
        (f"{RED}RuntimeError{END}: invalid value (1){END}\nContext", "invalid value (1)"),
        (f"{RED}\n{'=' * 700}{END}\r\n\r\n{RED}grid too large{END}\r\n", "grid too large"),
        ("╭── Launch Error ──╮\n│ grid too large │\n╰──╯", "Launch Error: grid too large"),
        (f"{RED}Error:{END}\n  grid too large\n  more", "Error: grid too large"),
        (f"a {'=' * 200} b", f"a {'=' * 200} b"),
        ("-1 is not a size of __init__", "-1 is not a size of __init__"),
    ],
)
def test_a_reason_is_the_first_thing_that_an_error_says(message, reason):
    crashed = failure(RuntimeError(message))
    assert crashed.reason == f"RuntimeError: {reason}"
    assert "\x1b" not in crashed.detail and reason.split(": ")[-1] in crashed.detail


def test_every_status_loses_its_colour():
    with pytest.raises(NotImplementedError) as declined:
        raise NotImplementedError(f"{RED}no GQA{END}")
    assert failure(declined.value).reason == "no GQA"
    assert failure(RuntimeError(f"{RED}out of memory{END}")).reason == "out of memory"
    assert failure(RuntimeError(f"{RED}{END}")).reason == "RuntimeError"


def test_output_keeps_its_lines_and_brackets():
    text = f"\x1b[2K{RED}[bold]a.cu(7){END}\r\n\n\t\x1b]8;;file:a\x1b\\error\x1b]8;;\x1b\\\x1b["
    assert without_colour(text).startswith("[bold]a.cu(7)\n\n\terror")
    assert "\x1b" not in without_colour(text)
