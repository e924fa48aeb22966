import pytest

from attncore.cases.ranges import parse_values
from attncore.errors import InputError


@pytest.mark.parametrize(
    ("field", "text", "values"),
    [
        ("seq_len", "512 .. 3k, 100;512", [512, 1024, 2048, 100]),
        ("seq_len", "2k..6k+2k", [2048, 4096, 6144]),
        ("batch", "1,2,4", [1, 2, 4]),
        ("batch", "1,8,128", [1, 8, 128]),
        ("seq_len", "4,096, 8,192 10,000", [4096, 8192, 10000]),
        ("seq_len", "512..2,048", [512, 1024, 2048]),
        ("heads", "32 / 8, 16", [[32, 8], [16, 16]]),
        ("lengths", "3, 0, 9; 4", [[3, 0, 9], [4]]),
        ("dropout", "0, 0.1", [0, 0.1]),
    ],
)
def test_lists_and_ranges(field, text, values):
    assert parse_values(field, text) == values


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("64,128", "write 64128, or '64, 128'"),
        ("1k,4,096", "'4,096' may be one number or several"),
        ("1,024,2,048", "'1,024' may be one number or several"),
        ("8..2", "backwards"),
        ("1..1M+1", "more than"),
        ("a..9", "'a'"),
    ],
)
def test_mistakes_name_the_field_and_the_cause(text, message):
    with pytest.raises(InputError, match=f"seq_len: .*{message}"):
        parse_values("seq_len", text)
