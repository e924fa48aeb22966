"""A list of shapes, one to a row, under whichever column names people use."""

import difflib
from typing import Any

from attncore.cases.build import given_fields, make_case
from attncore.cases.case import SUITE_FIELDS, Case, parse_field
from attncore.cases.parsers import integer
from attncore.cases.tables import Table, plain, read_table, spellings
from attncore.errors import InputError

# A table has a column for each of the two head counts.
_HEADINGS = {name: field.headings for name, field in SUITE_FIELDS.items() if name != "heads"} | {
    "heads_q": "h hq heads nheads num_heads nheads_q num_heads_q q_heads num_q_heads query_heads "
    "num_attention_heads num_qo_heads n_head",
    "heads_kv": "hkv hk kv_heads nheads_kv nheads_k num_heads_kv num_kv_heads num_key_value_heads "
    "n_kv_heads",
}
_USUAL = ("batch", "seq_len", "heads_q", "heads_kv", "head_dim", "causal", "dtype", "kv_len")
# The usual columns come first, since an error message names the first few.
SHAPE_COLUMNS = spellings({name: _HEADINGS[name] for name in (*_USUAL, *_HEADINGS)})
_REMARKS = {
    "name",
    "label",
    "model",
    "note",
    "notes",
    "remark",
    "remarks",
    "comment",
    "comments",
    "description",
    "id",
}


def read_shapes(content: bytes, filename: str) -> list[dict[str, Any]]:
    """One single-case sweep for each row."""
    table = read_table(content, filename, SHAPE_COLUMNS)
    refuse_unknown_columns(table, filename)
    return [given_fields(case_of_row(table, n, cells, filename)) for n, cells in table.rows]


def refuse_unknown_columns(table: Table, filename: str) -> None:
    for heading in table.unknown:
        # Passing over a misspelt `causal` would time another case than the one that was asked for.
        if plain(heading) not in _REMARKS and not heading.startswith(("#", "Unnamed: ")):
            nearest = difflib.get_close_matches(plain(heading), SHAPE_COLUMNS, n=1)
            hint = f"did you mean {SHAPE_COLUMNS[nearest[0]]!r}? If not, " if nearest else ""
            raise InputError(
                f"{filename}: unknown column {heading!r}; {hint}"
                f"head it '#{heading}' to have it ignored"
            )


def case_of_row(table: Table, number: int, cells: dict[str, object], filename: str) -> Case:
    fields: dict[str, Any] = {}
    for name, cell in cells.items():
        try:
            if name == "heads_q":
                fields["heads"] = parse_field("heads", cell)
            elif name == "heads_kv":
                integer(cell)
            elif name in SUITE_FIELDS:
                fields[name] = parse_field(name, cell)
        except InputError as error:
            where = f"{filename}, row {number}, column {table.columns[name]!r}"
            raise InputError(f"{where}: {str(error).removeprefix(name + ': ')}") from None
    if "heads" in fields and "heads_kv" in cells:
        fields["heads"] = (fields["heads"][0], cells["heads_kv"])
    try:
        return make_case(fields)
    except InputError as error:
        raise InputError(f"{filename}, row {number}: {error}") from None
