"""A case's fields as chart dimensions: a title, and a label for each value, in a natural order."""

import re
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from attncore.cases.case import FIELDS
from attncore.cases.describe import describe, size
from attncore.cases.workloads import TILED, WORKLOADS
from attncore.report.units import known
from attncore.store.schema import case_of

_LEADING = (
    *("workload", "phase", "dtype", "canvas", "tile", "tile_window"),
    *("seq_len", "batch", "kv_len", "head_dim", "heads"),
)
_IN_LENGTHS = ("min_len",)  # these show in the label of `lengths`
TITLES = {
    **{field: FIELDS[field].title for field in (*_LEADING, *FIELDS) if field not in _IN_LENGTHS},
    "case_id": "case id",  # tells apart cases that differ only in a field that we do not know
}
SIZES = ("seq_len", "kv_len", "batch", "head_dim", "page_size")  # positive, so fit for a log axis
PHASE_NAMES = {"fwd": "forward", "bwd": "backward", "fwd_bwd": "forward + backward"}


def column(field: str) -> str:
    return f"by_{field}"


def name(field: str) -> str:
    """The title without its unit."""
    return TITLES[field].partition(" (")[0]


def with_labels(frame: pd.DataFrame) -> pd.DataFrame:
    """Adds an ordered categorical `column(field)` for each field."""
    case_of_row, _ = pd.factorize(frame["case_id"])
    cases = frame.drop_duplicates("case_id")
    raw: dict[str, Any] = {field: cases.get(field) for field in TITLES}
    raw["heads"] = pd.Series(list(zip(cases["heads_q"], cases["heads_kv"], strict=True)))
    raw["lengths"] = pd.Series(map(_lengths, cases["lengths"], cases["min_len"]))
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


def swept(frame: pd.DataFrame) -> list[str]:
    """The fields that vary, less those that only repeat another."""
    implied = {"case_id"}
    if (frame["kv_len"] == frame["seq_len"]).all():
        implied.add("kv_len")
    if frame["workload"].isin(TILED).all():
        implied.add("seq_len")
    return [f for f in TITLES if f not in implied and frame[column(f)].nunique() > 1]


def setting(field: str, label: str) -> str:
    """A field and its label in words, such as `batch 16`, `forward` or `not causal`."""
    if _kind(field) == "flag":
        return name(field) if label == "yes" else f"not {name(field)}"
    if field in ("workload", "phase", "dtype"):
        return PHASE_NAMES.get(label, label)
    return f"{name(field)} {label}"


def constants(frame: pd.DataFrame) -> list[str]:
    """The settings that every row shares, leaving out those that say nothing."""
    if frame.empty:
        return []
    row, varied = frame.iloc[0], swept(frame)
    silent = {"workload", "case_id", *varied}
    if (kind := WORKLOADS.get(row["workload"])) and (kind.one_query or kind.tiled):
        silent |= {"seq_len", "causal"}
    silent |= {"kv_len"} if row["kv_len"] == row["seq_len"] else set()
    labels = {field: row[column(field)] for field in TITLES if field not in silent}
    plain = ("none", "0", "equal", "normal", "no")
    return [
        setting(field, label)
        for field, label in labels.items()
        if label not in plain or field == "causal"
    ]


def case_name(row: Mapping[Any, Any]) -> str:
    try:
        return describe(case_of(row))
    except (ValueError, TypeError, ZeroDivisionError):  # a file from elsewhere may hold anything
        return f"case {row['case_id'][:12]}"


def listed(words: Sequence[str], most: int = 6) -> str:
    if len(words) > most:
        return f"{', '.join(words[: most - 1])} and {len(words) - most + 1} more"
    return " and ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))


def _kind(field: str) -> str:
    return FIELDS[field].kind if field in FIELDS else ""


def _label(field: str, value: Any) -> str:
    if not known(value):  # which includes a field that is newer than the row
        return "no" if _kind(field) == "flag" else "none"
    if field == "heads":
        return "/".join(_label("", count) for count in value)
    if isinstance(value, str):
        return value[:12] if field in ("case_id", "tensors_sha256") else value
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:g}" if _kind(field) == "real" else size(int(value))


def _lengths(lengths: Any, min_len: Any) -> str:
    if not hasattr(lengths, "__len__") or not len(lengths):
        return "equal"
    if known(min_len):
        return f"ragged from {size(int(min_len))}"
    text = ",".join(map(str, lengths))
    if len(lengths) <= 4:
        return text
    return f"{min(lengths)}–{max(lengths)} #{zlib.crc32(text.encode()) % 4096:03x}"


def _natural(label: str) -> list[tuple[float, str]]:
    """Sorts 512 before 1k, 8/1 before 16/1, and phases in the order in which they run."""
    if label in PHASE_NAMES:
        return [(list(PHASE_NAMES).index(label), "")]
    parts = re.findall(r"(\d+(?:\.\d+)?)([kM]?)|(\D+)", label)
    return [(float(n) * 1024 ** " kM".index(u or " "), "") if n else (-1, t) for n, u, t in parts]
