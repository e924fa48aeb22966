"""What goes with a set of results: their verdict, warnings and small print."""

from collections import Counter
from typing import Any

import pandas as pd

from attncore.backends.series import Series
from attncore.cases.workloads import WORKLOADS
from attncore.intervals import TARGET
from attncore.report import units
from attncore.report.fields import listed
from attncore.report.frames import HOST_BOUND_RATIO, View
from attncore.report.units import count
from attncore.result import CHARTED, FAILURES, PASSED
from attncore.selection import competes
from attncore.store.runs import Run

_NO_VERDICT = ("crashed", "timeout", "oom", "unchecked")
_NOTES_FOR_A_BACKEND = 2


def workload_title(name: str) -> str:
    return WORKLOADS[name].title if name in WORKLOADS else name


def is_serving(workload: str) -> bool:
    return workload in WORKLOADS and WORKLOADS[workload].paged


def verdict(rows: pd.DataFrame) -> str:
    counts = rows["status"].value_counts()
    right, wrong = int(counts.get("ok", 0)), int(counts.get("wrong", 0))
    approximate = int(counts.get("approximate", 0))
    checked = count(right + approximate + wrong, "checked result")
    if wrong:
        text = f"{wrong:,} of {checked} wrong: {_who(rows, 'wrong')}."
    elif approximate:
        text = f"{right:,} of {checked} correct, and {approximate:,} approximate by design."
    elif right:
        text = f"{right:,} of {checked} correct."
    else:
        text = "No result was checked."
    others = [f"{counts[s]:,} {s} ({_who(rows, s)})" for s in _NO_VERDICT if s in counts]
    return f"{text} Also {', '.join(others)}." if others else text


def provenance(run: Run) -> str:
    origin = {"example": "shipped example, measured", "imported": "imported, from"}
    unfinished = "" if run.finished else " (unfinished)"
    return f"{origin.get(run.origin, 'measured')} {run.started_at:%Y-%m-%d %H:%M} UTC{unfinished}"


def has_failures(rows: pd.DataFrame) -> bool:
    return bool(rows["status"].isin(FAILURES).any())


def warnings(rows: pd.DataFrame) -> list[str]:
    """What a reader must know before trusting these rows."""
    return doubts(rows) + approximations(rows) + namesakes(rows)


def doubts(rows: pd.DataFrame) -> list[str]:
    """The warnings that are about the times."""
    said = [f"{note}." for note in rows["baseline_note"].dropna().unique()]
    if (rows["device_type"] == "cpu").any():
        said.append("These are CPU times. They say nothing about a GPU.")
    if shared := int(((rows["other_processes"] > 0) & rows["call_us"].notna()).sum()):
        said.append(f"Another process used the card during {count(shared, 'result')}.")
    if (rows["status"] == "unchecked").any():
        said.append("Unchecked results are drawn hollow, and enter no speedup or ranking.")
    return said


def approximations(rows: pd.DataFrame) -> list[str]:
    """The error of each approximate backend, beside that of the exact ones on the same cases."""
    approximate = rows[rows["status"] == "approximate"]
    if approximate.empty:
        return []
    errors = approximate.groupby("backend", sort=False)["rel_error"].max().map(units.share)
    alike = errors.groupby(errors, sort=False)
    each = ", ".join(f"{listed(list(some.index))} up to {error}" for error, some in alike)
    exact = rows[(rows["status"] == "ok") & rows["case_id"].isin(approximate["case_id"])]
    beside = f" Exact results on those cases are up to {units.share(exact['rel_error'].max())} off."
    where = " on an FP8 cache" if approximate["kv_dtype"].notna().all() else ""
    said = [f"Errors of approximate results{where}: {each}.{beside if len(exact) else ''}"]
    if not competes(approximate).all():
        said.append("They are ranked only on an FP8 cache or if you allow it.")
    return said


def namesakes(rows: pd.DataFrame) -> list[str]:
    """For a backend whose speed could be taken for that of the engine of the same name."""
    if not any(Series.parse(name).base == "sglang" for name in rows["backend"].unique()):
        return []
    return ["sglang stands for SGLang's Triton kernels, seldom its default on an H100 or H200."]


def host_bound_rows(view: View) -> pd.DataFrame:
    """The correct results whose launch takes the host longer than they take the GPU."""
    return view.rows[view.rows["host_bound"] & view.rows["status"].isin(PASSED)]


def host_bound(view: View) -> str:
    bound = host_bound_rows(view)
    if bound.empty:
        return ""
    results = count(int(view.rows["status"].isin(PASSED).sum()), "result")
    worst = (bound["call_us"] / bound["device_us"]).max()
    return (
        f"Host-bound: in a Python loop, {len(bound):,} of {results} cost over "
        f"{HOST_BOUND_RATIO}× their device time (up to {units.times(worst)}). Without CUDA graphs, "
        "go by the call clock."
    )


def imprecise(rows: Any, clock: str) -> Any:
    """Whether a clock's 95% interval reaches beyond 1% of its median: for one row, or for many."""
    median, low, high = (rows[f"{clock}{part}_us"] for part in ("", "_low", "_high"))
    return (high - median > TARGET * median) | (median - low > TARGET * median)


def remarks(view: View) -> list[str]:
    """Smaller print on the results that a chart shows."""
    rows = view.rows[view.rows["status"].isin(CHARTED)]
    said = []
    if loose := int(imprecise(rows, view.clock).sum()):
        said.append(
            f"Sampling ended before the {view.clock_name} was known within 1% for {loose:,} of "
            f"{count(len(rows), 'result')}."
        )
    if (rows["timing_method"] == "events").any():
        said.append("Some cases were timed with CUDA events, which include launch gaps.")
    for backend, notes in rows.groupby("backend", observed=True)["note"]:
        said += [f"{backend}: {note}." for note in _notes(notes)]
    return said


def absences(view: View, metric: str = "time_us") -> list[str]:
    """Why results are not on a chart."""
    rows = view.rows
    charted = rows["status"].isin(CHARTED)
    absent = rows.loc[~charted, ["series", "status", "reason"]].fillna(
        {"reason": "no reason given"}
    )
    groups = absent.groupby(["series", "status"], observed=True)["reason"]
    summary = groups.agg(["size", "first", "nunique"]).reset_index()
    summary["nunique"] = summary["nunique"] > 1
    summary = summary.sort_values("status", key=lambda s: ~s.isin(FAILURES), kind="stable")
    said = [
        f"{series}: {status} in {count(size, 'case')}{', such as' if several else ''}: {reason}"
        for series, status, size, reason, several in summary.to_numpy()
    ]
    unrated = rows["status"].isin(PASSED) & rows["time_us"].notna() & rows["speedup"].isna()
    if metric == "speedup" and unrated.any():
        cases = count(rows.loc[unrated, "case_id"].nunique(), "case")
        said.insert(0, f"No speedup in {cases}, where {view.against} has no correct result.")
    return said


def _notes(notes: "pd.Series[str]") -> list[str]:
    """One backend's commonest notes. One that does not hold for every result says so."""
    counts = Counter(notes.dropna())
    shown = counts.most_common(_NOTES_FOR_A_BACKEND)
    results = count(len(notes), "result")
    said = [note if n == len(notes) else f"{note} ({n:,} of {results})" for note, n in shown]
    if rest := counts.total() - sum(n for _, n in shown):
        said.append(f"other notes on {rest:,} of {results}")
    return said


def _who(rows: pd.DataFrame, status: str) -> str:
    return listed(list(rows.loc[rows["status"] == status, "backend"].unique()), most=4)
