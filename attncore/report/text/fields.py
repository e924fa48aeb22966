"""The names of cases, of their fields and kinds, and of verdicts."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from attncore.analysis.dimensions import DIMENSIONS, case_records, column, swept_fields, values_of
from attncore.analysis.kinds import CaseKind
from attncore.analysis.views import View, split_variant
from attncore.cases.case import FIELDS
from attncore.cases.describe import describe
from attncore.cases.workloads import WORKLOADS
from attncore.report.units import listed
from attncore.store.schema import case_of

TITLES = {field: FIELDS[field].title if field in FIELDS else "case id" for field in DIMENSIONS}
PHASE_NAMES = {"fwd": "forward", "bwd": "backward", "fwd_bwd": "forward + backward"}
CASE_KEY = (
    "B is the batch, S the queries, KV the keys, H the query/KV heads and D their size. In a "
    "server's step, 8q1s2k is 8 requests of 1 query on 2k keys."
)
VERDICT_TITLES = {
    "newly failing": "newly failing",
    "slower": "slower",
    "faster": "faster",
    "fixed": "fixed",
    "unclear": "over the threshold, but within noise",
    "same": "the same, within the threshold",
    "missing": "missing from the new run",
    "new": "ran only in the new run",
    "still failing": "still failing",
    "reused": "reused from the cache, so not compared",
    "untimed": "not timed or not checked, so not compared",
    "not run": "run in neither, as unsupported or unavailable",
}
KIND_TITLES = {
    CaseKind.UNEVEN_DECODE: "decode, uneven lengths",
    CaseKind.MIXED: "prefill among decodes",
    CaseKind.EQUAL_DECODE: "decode, equal lengths",
    CaseKind.SPECULATIVE: "decode, speculative",
    CaseKind.WINDOWED_DECODE: "decode, under a window",
    CaseKind.PREFILL: "prefill alone",
    CaseKind.FP8_DECODE: "FP8 cache, decode",
    CaseKind.FP8_SPECULATIVE: "FP8 cache, speculative",
    CaseKind.FP8_PREFILL: "FP8 cache, prefill and mixed steps",
    CaseKind.LATENT: "latent attention (MLA), up to 32 heads",
    CaseKind.LATENT_MANY_HEADS: "latent attention (MLA), over 32 heads",
    CaseKind.FP8_LATENT: "FP8 cache, latent attention (MLA)",
    CaseKind.TOP_K_DECODE: "top-k, decode",
    CaseKind.TOP_K_PREFILL: "top-k, prefill and mixed steps",
    CaseKind.BATCH_INVARIANT: "in a batch-invariant mode",
    CaseKind.WHOLE_TILES: "sliding tiles, all whole",
    CaseKind.SHORT_TILES: "sliding tiles, some of them short",
}


def workload_title(key: str) -> str:
    workload, variant = split_variant(key)
    title = WORKLOADS[workload].title if workload in WORKLOADS else workload
    return f"{title}, {name(variant)}" if variant else title


def name(field: str) -> str:
    """The title without its unit."""
    return TITLES[field].partition(" (")[0]


def setting(field: str, label: str) -> str:
    """A field and its label in words, such as `batch 16`, `forward` or `not causal`."""
    if field in FIELDS and FIELDS[field].kind == "flag":
        negation = "no" if field == "sinks" else "not"
        return name(field) if label == "yes" else f"{negation} {name(field)}"
    if label == "none":
        return "no FP8 cache" if field == "kv_dtype" else f"no {name(field)}"
    if field in ("workload", "phase", "dtype"):
        return PHASE_NAMES.get(label, label)
    return f"{name(field)} {label}"


def constants(frame: pd.DataFrame) -> list[str]:
    """The settings that every row shares, leaving out those that say nothing."""
    if frame.empty:
        return []
    row, varied = frame.iloc[0], swept_fields(frame)
    silent = {"workload", "case_id", *varied}
    if (kind := WORKLOADS.get(row["workload"])) and (kind.one_query or kind.tiled):
        silent |= {"seq_len", "causal"}
    if row[column("requests")] != "none":
        silent |= {"seq_len", "kv_len", "causal"}
    silent |= {"kv_len"} if row["kv_len"] == row["seq_len"] else set()
    labels = {field: row[column(field)] for field in TITLES if field not in silent}
    if frame["uneven"].all():  # the sizes are then those of the slots
        labels |= {f: f"up to {labels[f]}" for f in ("seq_len", "kv_len") if f in labels}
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


def clock_name(view: View) -> str:
    return f"{view.timed_by} time"


def against(view: View) -> str:
    return f"dense {view.baseline}" if view.is_video else view.baseline


def scope(view: View, axes: Sequence[str] = ()) -> str:
    """What a chart holds fixed and, given its axes, what changes along them without being one."""
    words = [view.device, *constants(view.cases), clock_name(view)]
    for field in view.swept if axes else ():
        if field not in axes:
            values = listed(values_of(view.cases, field))
            words.append(f"{name(field)} changes across the chart ({values})")
    return " · ".join(words)


def case_names(rows: pd.DataFrame) -> dict[str, str]:
    return {row["case_id"]: case_name(row) for row in case_records(rows)}
