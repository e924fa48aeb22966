"""A file with several tables says so, and never reads one under the header of another."""

import io
import json

import openpyxl
import pytest

from attncore.cases.suite import parse_suite
from attncore.errors import InputError
from attncore.exchange.importing import read_results

FIRST = "n,h,d,ms\n512,4,32,1\n"
SECOND = "n,h,d,ms\n1024,4,32,2\n"


def markdown(text):
    header, *rows = (f"| {line.replace(',', ' | ')} |" for line in text.splitlines())
    return "\n".join([header, "|--" * header.count(" |") + "|", *rows, ""])


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for name, text in sheets.items():
        sheet = book.create_sheet(name)
        for line in text.splitlines():
            sheet.append(line.split(","))
    book.save(file)
    return file.getvalue()


def times(text):
    return read_results(text.encode(), "t.csv").table["call_us"].to_pylist()


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        (f"## One pass\n\n{markdown(FIRST)}\n## Both\n\n{markdown(SECOND)}", "3, 9"),
        (markdown(FIRST) + "\n" + markdown("card,memory\nX,80\n"), "1, 5"),
        (f"{FIRST}Both passes\n{SECOND}", "1, 4"),
        (f"{FIRST}\n{SECOND}", "1, 4"),
        (FIRST + SECOND.replace("ms", "bwd_ms"), "1, 3"),
        (FIRST + SECOND.replace("n,h", "h,n"), "1, 3"),
        (FIRST + "\nn,h,d,causal,ms\n512,4,32,yes,1\n", "1, 4"),
    ],
)
def test_two_tables_on_one_page_are_refused(text, rows):
    with pytest.raises(InputError, match=f"t.csv holds 2 tables, with headers in rows {rows}\\."):
        times(text)


@pytest.mark.parametrize(
    "text",
    [
        FIRST + SECOND,
        "shape,,time (ms),latency\n" + FIRST + SECOND,
        "n,h,d,mask,ms\n\n512,4,32,causal,1ms\n\n1k,4,32,causal,2ms\n",
    ],
)
def test_what_is_one_table_is_read_whole(text):
    assert times(text) == [1000, 2000]


def test_shapes_may_repeat_their_header_but_not_change_it():
    first = markdown("n,h,d\n512,4,32\n") + "\n## More\n\n"
    same = parse_suite((first + markdown("n,h,d\n64,4,32\n")).encode(), "s.md")
    assert [case.seq_len for case in same.cases()] == [512, 64]
    with pytest.raises(InputError, match="holds 2 tables"):
        parse_suite((first + markdown("n,h,d,causal\n64,4,32,yes\n")).encode(), "s.md")


def test_the_sheets_that_were_read_are_named():
    reading = read_results(workbook(short=FIRST, long=SECOND), "t.xlsx")
    assert reading.table["call_us"].to_pylist() == [1000, 2000]
    assert "2 tables, read as one run: sheet 'short', sheet 'long'" in " ".join(reading.remarks)


def test_the_lists_that_were_not_read_are_named():
    rows = [{"n": 512, "h": 4, "d": 32, "ms": 1}]
    reading = read_results(json.dumps({"results": rows, "older": rows}).encode(), "t.json")
    assert "Other tables in the file, not read: older." in reading.remarks
