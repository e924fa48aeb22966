"""Runs in words: their names, and what the terminal says of one."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import lru_cache

import pandas as pd

from attncore.analysis.ranking import mean_ranking, tuning_contests
from attncore.analysis.views import View
from attncore.errors import InputError
from attncore.report import units
from attncore.report.text import Line
from attncore.report.text.fields import case_name, case_names, clock_name
from attncore.report.text.speed import fastest
from attncore.result import FAILURES, Status
from attncore.store.run_file import Run
from attncore.traffic.grid import SUITE_NAME

_MAX_REASONS = 25


def run_name(run: Run) -> str:
    return " · ".join(filter(None, (suite_name(run) or run.id, run.label)))


@lru_cache(maxsize=256)
def suite_name(run: Run) -> str:
    """All grids have one suite, so a grid's name says which layers it is of."""
    if run.suite != SUITE_NAME:
        return run.suite
    try:
        rows = run.table(["workload", "heads_q", "heads_kv", "mla", "kv_dtype"]).to_pylist()
    except InputError:  # whatever opens the run reports this
        return run.suite
    heads = dict.fromkeys(
        f"{row['heads_q']} latent" if row["mla"] else f"{row['heads_q']}/{row['heads_kv']}"
        for row in rows
        if row["workload"] == "decode"
    )
    cache = ", FP8" if any(row["kv_dtype"] for row in rows) else ""
    return f"{run.suite} of {units.listed(list(heads), 3)} heads{cache}" if heads else run.suite


def run_heading(run: Run) -> str:
    origin = {"example": "a shipped example", "imported": "imported"}.get(run.origin)
    about = [run.label, *run.devices, origin, "" if run.finished else "unfinished"]
    return f"{run.id} ({', '.join(filter(None, about))})"


def provenance(run: Run) -> str:
    origin = {"example": "shipped example, measured", "imported": "imported, from"}
    unfinished = "" if run.finished else " (unfinished)"
    return f"{origin.get(run.origin, 'measured')} {run.started_at:%Y-%m-%d %H:%M} UTC{unfinished}"


def summary_of_views(views: Mapping[tuple[str, str], View]) -> Iterator[Line]:
    """What the means are, and for each device and workload the finding that the pages give."""
    several_devices = len({device for device, _ in views}) > 1
    for (device, workload), view in views.items():
        if mean_ranking(view).means:
            finding = fastest(view)
            where = f"{workload} on {device}" if several_devices else workload
            yield Line(f"{where}: {finding.sentence} {finding.details}".rstrip())
    rated = [view for view in views.values() if mean_ranking(view).means]
    if terms := dict.fromkeys(f"{view.baseline} in {clock_name(view)}" for view in rated):
        video = " Video is against its full window." if any(v.is_video for v in rated) else ""
        yield Line(
            f"Speedup: geometric mean against {' or '.join(terms)}, over the cases that every "
            f"backend with a mean passed.{video}",
            "small",
        )


def best_options_table(view: View) -> Iterator[list[str]]:
    """For each case of a tuning sweep: its name, the fastest options, their time and their lead."""
    for winners in tuning_contests(view):
        by_case = winners.to_dict("index")
        for case_id, name in case_names(view.rows).items():
            if not (best := by_case.get(case_id)):
                continue
            lead = f"{units.times(best['margin'])} the speed of {best['runner_up']}"
            if best["too_noisy"]:
                lead = f"too noisy to tell from {best['rival']}"
            elif best["tie"]:
                lead = f"ties with {best['rival']}"
            elif not units.known(best["margin"]):
                lead = "no other passed"
            yield [name, best["series"], units.duration(best["time_us"]), lead]


def reasons(rows: pd.DataFrame) -> Iterator[Line]:
    """Why results are not `ok`, failures first."""
    rows = rows[rows["status"] != Status.OK]
    rows = rows.sort_values("status", key=lambda status: ~status.isin(FAILURES), kind="stable")
    groups = rows.groupby(["backend", "status", "reason"], sort=False)
    for (backend, status, reason), some in itertools.islice(groups, _MAX_REASONS):
        which = case_name(some.iloc[0].to_dict()) if len(some) == 1 else f"{len(some):,} cases"
        tone = "bad" if status in FAILURES else "small"
        yield Line(f"{backend}: {status} ({which}): {reason}", tone)
    if groups.ngroups > _MAX_REASONS:
        yield Line(f"The `reason` column has {groups.ngroups - _MAX_REASONS:,} more.", "small")


def left_out_sentence(reasons: list[str]) -> str:
    """There is a reason for each case that cannot take a user's mask or score function."""
    counted = (
        f"{units.count(cases, 'case')}, since {why}" for why, cases in Counter(reasons).items()
    )
    return f"Left out: {'; '.join(counted)}." if reasons else ""


def import_preview(new: int, total: int) -> str:
    if not new:
        return "These results are here already, so nothing would be added."
    known = f" It leaves out {total - new:,}, of runs that are here already." if new < total else ""
    return f"This would import {units.count(new, 'result')}.{known}"
