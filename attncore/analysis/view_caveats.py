"""The caveats of a view that depend on its baseline, its clock or what a chart leaves out."""

from collections.abc import Iterator, Mapping
from functools import lru_cache

from attncore.analysis.statistics import imprecise
from attncore.analysis.views import HOST_BOUND_RATIO, VLLM_ON_FP8, View
from attncore.caveat import Caveat, detail, warning
from attncore.result import CHARTED, FAILURES, PASSED
from attncore.store.schema import Row

_NOTES_FOR_A_BACKEND = 2


@lru_cache(maxsize=32)
def view_caveats(view: View) -> list[Caveat]:
    return [*_about_baseline(view), *_about_times(view), *_notes(view), *_absent(view)]


def _about_baseline(view: View) -> Iterator[Caveat]:
    rows = view.rows
    is_runs_own = (rows["series"] == view.baseline) & (rows["backend"] == rows["baseline"])
    for note in rows.loc[is_runs_own, "baseline_note"].dropna().unique():
        yield warning("note", text=note)
    if view.baseline == "vllm-flash" and (rows["has_fp8_default"] & rows["speedup"].notna()).any():
        yield warning("not_the_fp8_default", default=VLLM_ON_FP8)
    unrated = rows["status"].isin(PASSED) & rows["time_us"].notna() & rows["speedup"].isna()
    if cases := rows.loc[unrated, "case_id"].nunique():
        yield detail("no_speedup", cases=cases, baseline=view.baseline)


def _about_times(view: View) -> Iterator[Caveat]:
    rows = view.rows
    passed, charted = rows["status"].isin(PASSED), rows["status"].isin(CHARTED)
    ratios = (rows["call_us"] / rows["device_us"])[rows["host_bound"] & passed]
    if len(ratios):
        counts = {"results": len(ratios), "total": int(passed.sum())}
        yield detail("host_bound", limit=HOST_BOUND_RATIO, worst=ratios.max(), **counts)
    if loose := int((imprecise(rows, view.clock) & charted).sum()):
        yield detail("imprecise", clock=view.timed_by, results=loose, total=int(charted.sum()))
    if (rows.loc[charted, "timing_method"] == "events").any():
        yield detail("timed_with_events")


def _notes(view: View) -> Iterator[Caveat]:
    """Each backend's commonest notes. One that does not hold for every result says so."""
    rows = view.rows.loc[view.rows["status"].isin(CHARTED), ["backend", "note"]]
    for backend, notes in rows.groupby("backend")["note"]:
        counts, facts = notes.value_counts(), {"backend": backend, "total": len(notes)}
        for note, results in counts.head(_NOTES_FOR_A_BACKEND).items():
            kind = "note_on_all" if results == len(notes) else "note_on_some"
            yield detail(kind, note=note, results=results, **facts)
        if rest := int(counts.iloc[_NOTES_FOR_A_BACKEND:].sum()):
            yield detail("other_notes", results=rest, **facts)


def _absent(view: View) -> Iterator[Caveat]:
    """The results that have no time to show, failures first."""
    rows = view.rows.loc[~view.rows["status"].isin(CHARTED), ["series", "status", "reason"]]
    rows = rows.sort_values("status", key=lambda status: ~status.isin(FAILURES), kind="stable")
    by_status = rows.groupby(["series", "status"], observed=True, sort=False)["reason"]
    for (series, status), reasons in by_status:
        distinct = reasons.dropna().unique()
        facts = {"series": series, "status": status, "cases": len(reasons)}
        if len(distinct):
            kind = "absent_for_reasons" if len(distinct) > 1 else "absent_for_a_reason"
            yield detail(kind, reason=distinct[0], **facts)
        else:
            yield detail("absent", **facts)


def result_caveats(row: Row, clocks: Mapping[str, str]) -> Iterator[Caveat]:
    """For one result that is shown by itself. `clocks` has the name of each."""
    if row["device_us"] and (row["call_us"] or 0) > HOST_BOUND_RATIO * row["device_us"]:
        yield detail("result_host_bound")
    for clock, name in clocks.items():
        if row[f"{clock}_low_us"] is not None and imprecise(row, clock):
            yield warning("result_imprecise", clock=name)
    if row["other_processes"] and row["device_us"]:
        yield warning("shared_card", results=1)
