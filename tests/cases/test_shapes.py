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
    "thousands": PLAIN.replace("4096", '"4,096"').encode(),
    "other names": b"Model,Batch Size,SeqLen,nheads,num_key_value_heads,dim,is_causal,dropout_p\n"
    b"llama,2,4K,32,8,128,YES,10%\n",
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
        (PLAIN.replace("true", "maybe"), "row 2, column 'causal': 'maybe' is neither"),
        (PLAIN.replace("causal", "casual"), "unknown column 'casual'; did you mean 'causal'"),
        (PLAIN.replace("dropout", "bs"), "columns 'batch' and 'bs' both mean batch"),
        ("name,seq_len,heads,dim\na,8,1,8\nTotal,8,1,8\n", "row 3: 'Total' sums up other rows"),
        ("", "it is empty"),
    ],
)
def test_an_ambiguous_file_names_the_row_the_column_and_the_cause(text, words):
    with pytest.raises(InputError, match=words):
        parse_suite(text.encode(), "s.csv")
