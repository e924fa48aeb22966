"""A case's fields as chart dimensions: a label for each value, in a natural order."""

import re
import zlib
from typing import Any

import numpy as np
import pandas as pd

from attncore.cases.case import FIELDS, Case
from attncore.cases.describe import short_requests
from attncore.cases.parsers import size
from attncore.cases.workloads import TILED
from attncore.store.schema import CASE_COLUMNS, case_of

_LEADING = (
    *("workload", "phase", "dtype", "canvas", "tile", "tile_window"),
    *("requests", "seq_len", "batch", "kv_len", "head_dim", "heads"),
)
# These have no label of their own: they show in that of `lengths`, `tile_window` or a function.
_FOLDED = ("min_len", "median_len", "len_sigma", "head_windows", "functions_sha256", "mask_summary")
DIMENSIONS = (
    *(field for field in dict.fromkeys((*_LEADING, *FIELDS)) if field not in _FOLDED),
    "case_id",  # tells apart cases that differ only in a field that we do not know
)
SIZES = ("seq_len", "kv_len", "batch", "head_dim", "page_size")  # positive, so fit for a log axis
_PHASES = ("fwd", "bwd", "fwd_bwd")


def column(field: str) -> str:
    return f"by_{field}"


def with_labels(frame: pd.DataFrame) -> pd.DataFrame:
    """Adds an ordered categorical `column(field)` for each field."""
    case_of_row, _ = pd.factorize(frame["case_id"])
    cases = frame.drop_duplicates("case_id")
    raw: dict[str, Any] = {field: cases.get(field) for field in DIMENSIONS}
    raw["heads"] = pd.Series(list(zip(cases["heads_q"], cases["heads_kv"], strict=True)))
    raw["tile_window"] = cases["head_windows"].str.replace(",", "+").fillna(cases["tile_window"])
    raw["top_k_block"] = cases["top_k_block"].where(cases["top_k_block"] > 1)
    raw["requests"] = cases["requests"].map(short_requests, na_action="ignore")
    raw["lengths"], raw["q_lengths"] = _length_labels(cases)
    labelled = {}
    for field, values in raw.items():
        codes, distinct = pd.factorize(values, use_na_sentinel=False)
        labels = [_label(field, value) for value in distinct.tolist()]
        order = sorted(set(labels), key=None if field == "case_id" else _natural)
        ranked = pd.Categorical(labels, order, ordered=True)
        labelled[column(field)] = ranked[codes[case_of_row]]
    return pd.concat([frame, pd.DataFrame(labelled, index=frame.index)], axis=1)


def values_of(frame: pd.DataFrame, field: str) -> list[str]:
    labels = frame[column(field)].cat
    return list(labels.categories[np.unique(labels.codes)])


def swept_fields(frame: pd.DataFrame) -> list[str]:
    """The fields that vary, less those that only repeat another."""
    implied = {"case_id"}
    if (frame["kv_len"] == frame["seq_len"]).all():
        implied.add("kv_len")
    if frame["workload"].isin(TILED).all():
        implied.add("seq_len")
    return [f for f in DIMENSIONS if f not in implied and frame[column(f)].nunique() > 1]


def _kind(field: str) -> str:
    return FIELDS[field].kind if field in FIELDS else ""


def _label(field: str, value: Any) -> str:
    if pd.isna(value):  # which includes a field that is newer than the row
        return "no" if _kind(field) == "flag" else "none"
    if field == "heads":
        return "/".join(_label("", count) for count in value)
    if isinstance(value, str):
        return value[:12] if field in ("case_id", "tensors_sha256") else value
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:g}" if _kind(field) == "real" else size(int(value))


def _length_labels(cases: pd.DataFrame) -> tuple["pd.Series[str]", "pd.Series[str]"]:
    """For the keys and for the queries. Where `requests` spells them out, there is none."""
    spelt = cases["requests"].notna()
    keys, queries = (_list_labels(cases[name]) for name in ("lengths", "q_lengths"))
    keys = keys.mask(spelt, "none").fillna("equal")
    drawn = map(_drawn_label, cases["min_len"], cases["median_len"], cases["len_sigma"])
    return pd.Series(drawn, keys.index, dtype=object).fillna(keys), queries.mask(spelt)


def _drawn_label(min_len: Any, median_len: Any, sigma: Any) -> str | None:
    if pd.notna(median_len):
        return f"median {size(int(median_len))}, sigma {sigma:g}"
    return f"ragged from {size(int(min_len))}" if pd.notna(min_len) else None


def _list_labels(lists: "pd.Series[Any]") -> "pd.Series[str]":
    """A long list is its range and a hash, of more digits if a few would not tell it apart."""
    texts = lists.map(lambda numbers: ",".join(map(str, numbers)), na_action="ignore")

    def label(text: str, digits: int) -> str:
        numbers = list(map(int, filter(None, text.split(","))))
        digest = f"{zlib.crc32(text.encode()):08x}"[-digits:]
        return text if len(numbers) <= 4 else f"{min(numbers)}–{max(numbers)} #{digest}"

    distinct = texts.dropna().unique()
    digits = 3 if len({label(text, 3) for text in distinct}) == len(distinct) else 8
    return texts.map({text: label(text, digits) for text in distinct}).astype(object)


def _natural(label: str) -> list[tuple[float, str]]:
    """Sorts 512 before 1k, 8/1 before 16/1, and phases in the order in which they run."""
    if label in _PHASES:
        return [(_PHASES.index(label), "")]
    parts = re.findall(r"(\d+(?:\.\d+)?)([kM]?)|(\D+)", label)
    return [(float(n) * 1024 ** " kM".index(u or " "), "") if n else (-1, t) for n, u, t in parts]


def records(rows: pd.DataFrame, *names: str) -> list[dict[str, Any]]:
    """Some columns of each row. It is quicker than `to_dict`, and far smaller."""
    columns = (rows[name].tolist() for name in names)
    return [dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True)]


def case_records(rows: pd.DataFrame) -> list[dict[str, Any]]:
    return records(rows.drop_duplicates("case_id"), "case_id", *CASE_COLUMNS)


def cases_of(rows: pd.DataFrame) -> dict[str, Case]:
    return {row["case_id"]: case_of(row) for row in case_records(rows)}
