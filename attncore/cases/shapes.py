"""A list of shapes, one to a row, under whichever column names people use."""

import difflib
from typing import Any

from attncore.cases.build import given_fields, make_case
from attncore.cases.case import Case
from attncore.cases.fields import PARSERS, integer, parse_field
from attncore.cases.tables import Table, plain, read_table, spellings
from attncore.errors import InputError

_ALIASES = {
    "batch": "b bs bsz batch_size",
    "seq_len": "s n seq seq_length sequence_length seqlen_q q_len n_ctx total_q length",
    "heads_q": "h hq heads nheads num_heads nheads_q num_heads_q q_heads num_q_heads query_heads "
    "num_attention_heads num_qo_heads n_head",
    "heads_kv": "hkv hk kv_heads nheads_kv nheads_k num_heads_kv num_kv_heads num_key_value_heads "
    "n_kv_heads",
    "head_dim": "d dim hdim head_size d_head head_dimension",
    "causal": "is_causal",
    "dtype": "data_type precision",
    "kv_len": "seqlen_k seqlen_kv total_kv kv_length context_len context_length",
    "window": "window_size sliding_window",
    "dropout": "dropout_p",
    "phase": "mode pass direction",
    "page_size": "block_size",
}
SHAPE_COLUMNS = spellings(_ALIASES) | {plain(name): name for name in PARSERS if name != "heads"}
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
            elif name in PARSERS:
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
