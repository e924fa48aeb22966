import io

import openpyxl
import pytest

from attncore.cases.build import make_case
from attncore.cases.suite import parse_suite
from attncore.errors import InputError

PLAIN = "batch,seq_len,heads,kv_heads,head_dim,causal,dropout\n2,4096,32,8,128,true,0.1\n"
CASE = make_case(
    {"batch": 2, "seq_len": 4096, "heads": [32, 8], "head_dim": 128, "causal": True, "dropout": 0.1}
)


def workbook():
    book, saved = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["Read me"])
    sheet = book.create_sheet()
    for row in (["Shapes"], [], PLAIN.split()[0].split(","), [2.0, 4096, 32, 8, 128, True, 0.1]):
        sheet.append(row)
    book.save(saved)
    return saved.getvalue()


SAVED = {
    "plain": PLAIN.encode(),
    "bom and crlf": PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16 with tabs": PLAIN.replace(",", "\t").encode("utf-16"),
    "semicolons and decimal commas": PLAIN.replace(",", ";").replace(".", ",").encode(),
    "title and empty rows": f"Our shapes, 2026\n\n{PLAIN}\n,,,\n".encode(),
    "exponents": PLAIN.replace("4096", "4.096000e+03").encode(),
    "a code fence": f"```csv\n{PLAIN}```\n".encode(),
    "thousands": PLAIN.replace("4096", '"4,096"').encode(),
    "other names": b"Model,Batch Size,SeqLen,nheads,num_key_value_heads,dim,is_causal,dropout_p\n"
    b"llama,2,4K,32,8,128,YES,10%\n",
    "utf-16 with no mark": PLAIN.encode("utf-16-be"),
    "cp1252": PLAIN.replace("4096", "4\u00a0096").encode("cp1252"),
    "the index of pandas": ("," + PLAIN.replace("\n2", "\n0,2")).encode(),
    "markdown": "Our shapes:\n\n|{}|\n|--|:-:|\n| {} |\n\nThat is all.".format(
        *PLAIN.replace(",", " | ").splitlines()
    ).encode(),
    "no window": PLAIN.replace("t\n", "t,window\n").replace("1\n", '1,"(-1, -1)"\n').encode(),
    "a note of two lines": PLAIN.replace("t\n", "t,note\n").replace("1\n", '1,"a\nb"\n').encode(),
    "xlsx": workbook(),
}


@pytest.mark.parametrize("form", SAVED)
def test_every_way_of_saving_gives_the_same_case(form):
    assert parse_suite(SAVED[form], "s.xlsx" if form == "xlsx" else "s.csv").cases() == [CASE]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (PLAIN.replace("4096", "4,096"), "row 2: 8 cells under 7 headings"),
        (PLAIN.replace("4096", "4.000"), "row 2, column 'seq_len': '4.000' is ambiguous"),
        (PLAIN.replace("4096", "4.10E+03"), "'4.10E.03' is not a whole number"),
        (PLAIN.replace("true", "maybe"), "row 2, column 'causal': 'maybe' is neither"),
        (PLAIN.replace("causal", "casual"), "unknown column 'casual' .did you mean 'causal'"),
        ("n,h,d,masking,owner\n8,1,8,on,me\n", "'masking', 'owner'. 'masking' may .* 'owner' ign"),
        ("n,h,d,time(µs)\n8,1,8,1.5\n", r"column 'time\(µs\)'\. To have"),
        ('n,h,d,note\n8,1,8,"big\n9,1,8,x\n', "row 2: a quote is opened and not closed"),
        ('n,h,d,note\n8,1,8,"big\n9,1,8,"x"\n', "row 2: a quote is opened and not closed"),
        ("n,h,d,,\n8,1,8,true,bf16\n", r"under no heading: D2 \('true'\), E2"),
        ('n,h,d\n"128,256",1,8\n', "'128,256' may be one size or 2"),
        ("n,h,d\n64 128,1,8\n", "'64 128' may be one size or 2"),
        ("n,h,kv_heads,d\n8,32/8,4,8\n", "4 KV heads contradict the heads, 32/8"),
        ("n,h,d,n\n8,1,8,9\n", "two columns are headed 'n'"),
        (PLAIN.replace("dropout", "bs"), "columns 'batch' and 'bs' both mean batch"),
        ("name,seq_len,heads,dim\na,8,1,8\nTotal,8,1,8\n", "row 3: 'Total' sums up other rows"),
        ("", "it is empty"),
    ],
)
def test_an_ambiguous_file_names_the_row_the_column_and_the_cause(text, words):
    with pytest.raises(InputError, match=words):
        parse_suite(text.encode(), "s.csv")


def cases_in(book):
    saved = io.BytesIO()
    book.save(saved)
    return parse_suite(saved.getvalue(), "s.xlsx").cases()


def test_a_workbook_is_read_as_it_is_seen():
    book = openpyxl.Workbook()
    for row in (["dtype", "n", "h", "d"], ["bf16", 128, 8, 64], [None, 256, 8, 64]):
        book.active.append(row)
    book.active.merge_cells("A2:A3")
    second = book.create_sheet("more")
    for row in (["n", "h", "d", "batch"], [512, 8, 64, 2]):
        second.append(row)
    assert [(c.seq_len, c.dtype) for c in cases_in(book)] == [
        (128, "bf16"),
        (256, "bf16"),
        (512, "fp16"),
    ]
    second["D2"] = "=1024/A2"
    with pytest.raises(InputError, match="sheet 'more': the formulas in D2 have no saved value"):
        cases_in(book)


@pytest.mark.parametrize(
    ("typed", "lengths"),
    [
        ("1,024", (1024,)),
        ("8,192", (8192,)),
        ("128,256", (128, 256)),
        ("100,250", (100, 250)),
        ("4,096; 1,500", (4096, 1500)),
        ("1,024, 2,048", (1024, 2048)),
        ("[5,0,90]", (5, 0, 90)),
        ("1,500", None),
        ("1,024,2,048", None),
        ("4 096", None),
    ],
)
def test_a_comma_among_lengths(typed, lengths):
    content = f'workload,lengths,heads,dim\nvarlen,"{typed}",8,64\n'.encode()
    if lengths:
        assert parse_suite(content, "s.csv").cases()[0].key_lengths == lengths
    else:
        with pytest.raises(InputError, match=r"may be one length or several|is ambiguous"):
            parse_suite(content, "s.csv")


@pytest.mark.parametrize(("queries", "workload"), [(1, "decode"), (4, "paged")])
def test_a_shape_with_pages_is_a_servers(queries, workload):
    content = f"batch,q_len,kv_len,heads,dim,page_size,window\n4,{queries},2k,16,64,16,-1\n"
    [case] = parse_suite(content.encode(), "s.csv").cases()
    assert (case.workload, case.batch, case.kv_len, case.window) == (workload, 4, 2048, None)
