"""What a set of results says, in sentences that are computed from it."""

from collections import Counter

import pandas as pd

from attncore.cases.workloads import WORKLOADS
from attncore.report import units
from attncore.report.fields import listed
from attncore.report.frames import HOST_BOUND_RATIO, View
from attncore.report.ranking import mean_ranking, wins
from attncore.report.units import count
from attncore.result import CHARTED, FAILURES, PASSED
from attncore.selection import competes
from attncore.store.runs import Run

_NO_VERDICT = ("crashed", "timeout", "oom", "unchecked")
_NOTES_FOR_A_BACKEND = 2


def workload_title(name: str) -> str:
    return WORKLOADS[name].title if name in WORKLOADS else name


def finding(view: View) -> str:
    """The main finding for one workload of one run."""
    rows = view.rows
    if rows["time_us"].isna().all():
        return "Nothing was timed, so there is no ranking."
    if not rows["status"].isin(PASSED).any():
        return "No result has passed a check, so there is no ranking."
    if not rows["competes"].any():
        return "Every result that passed is approximate, so there is no ranking."
    if (rows["competes"] & (rows["theoretical_speedup"] > 1) & rows["speedup"].notna()).any():
        return _best_window(view)
    won, contested = wins(view)
    if not contested:
        names = listed(list(rows.loc[rows["competes"], "series"].unique()))
        return f"No case has two correct results to compare: only {names} ran."
    leaders = _leaders(won)
    alone, tied = won.loc[leaders].iloc[0]
    cases = count(contested, "case")
    if not alone:
        verb = "are" if len(leaders) > 1 else "is"
        return f"{listed(leaders)} {verb} tied for fastest, within noise, in {tied:,} of {cases}."
    share = f"fastest in {alone:,} of {cases}"
    if tied:
        share += f" (tied in {tied:,} more)"
    if len(leaders) > 1:
        return f"{listed(leaders)} are each {share}."
    return f"{leaders[0]} is {share}{_lead(view, leaders[0])}."


def other_clock(view: View) -> str:
    """A second sentence, for when a Python loop would crown another backend."""
    if view.clock != "device" or not view.rows["host_bound"].any():
        return ""
    allowed = bool(view.approximate_rows["competes"].all())
    by_call = View.of(view.rows, view.baseline, "call", allowed)
    (here, _), (there, contested) = wins(view), wins(by_call)
    if not contested or set(leaders := _leaders(there)) & set(_leaders(here)):
        return ""
    return f"By call time, {listed(leaders)} {'lead' if len(leaders) > 1 else 'leads'}."


def verdict(rows: pd.DataFrame) -> str:
    counts = rows["status"].value_counts()
    right, wrong = int(counts.get("ok", 0)), int(counts.get("wrong", 0))
    approximate = int(counts.get("approximate", 0))
    checked = count(right + approximate + wrong, "checked result")
    if wrong:
        text = f"{wrong:,} of {checked} wrong: {_who(rows, 'wrong')}."
    elif approximate:
        text = f"{right:,} of {checked} correct, and {approximate:,} approximate as declared."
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
    """What a reader must know before trusting any time in these rows."""
    said = [f"{note}." for note in rows["baseline_note"].dropna().unique()]
    if (rows["device_type"] == "cpu").any():
        said.append("These are CPU times. They say nothing about a GPU.")
    if shared := int(((rows["other_processes"] > 0) & rows["call_us"].notna()).sum()):
        said.append(f"Another process used the card during {count(shared, 'result')}.")
    if (rows["status"] == "unchecked").any():
        said.append("Unchecked results are drawn hollow, and enter no speedup or ranking.")
    return said + approximations(rows)


def approximations(rows: pd.DataFrame) -> list[str]:
    """The error of each approximate backend, beside that of the exact ones on the same cases."""
    approximate = rows[rows["status"] == "approximate"]
    if approximate.empty:
        return []
    errors = approximate.groupby("backend", sort=False)["rel_error"].max()
    each = ", ".join(f"{name} up to {units.share(error)} off" for name, error in errors.items())
    exact = rows[(rows["status"] == "ok") & rows["case_id"].isin(approximate["case_id"])]
    beside = f"; exact kernels are up to {units.share(exact['rel_error'].max())} off"
    where = " on an FP8 cache" if approximate["kv_dtype"].notna().all() else ""
    said = [f"Approximate results{where}: {each}{beside if len(exact) else ''}."]
    if not competes(approximate).all():
        said.append("They are ranked only on an FP8 cache or if you allow it.")
    return said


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


def remarks(view: View) -> list[str]:
    """Smaller print on the results that a chart shows."""
    rows = view.rows[view.rows["status"].isin(CHARTED)]
    said = []
    if loose := int(rows["converged"].eq(False).sum()):
        said.append(
            f"Sampling ended before the interval was within 1% for {count(loose, 'result')}."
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


def _leaders(won: pd.DataFrame) -> list[str]:
    """The series most often at the top; among them, those most often there alone."""
    often = won[won.sum(axis=1) == won.sum(axis=1).max()]
    return [str(name) for name in often.index[often["alone"] == often["alone"].max()]]


def _best_window(view: View) -> str:
    """The best speedup, with the runner-up and the best dense kernel: the baseline may be slow."""
    rows = (
        view.rows[view.rows["competes"]]
        .dropna(subset="speedup")
        .sort_values("speedup", ascending=False)
    )
    best = rows[rows["theoretical_speedup"] > 1].iloc[0]
    window = best["by_tile_window"]
    rivals = {
        "": rows[rows["case_id"] == best["case_id"]].iloc[1:2],
        "best dense, ": rows[rows["theoretical_speedup"] == 1].head(1),
    }
    others = [
        f"{role}{row['series']}: {units.times(row['speedup'])}"
        for role, found in rivals.items()
        for row in found.to_dict("records")
    ]
    return (
        f"At best, on window {window} with {units.times(best['theoretical_speedup'])} "
        f"less work, {best['series']} has {units.times(best['speedup'])} the speed of "
        f"{view.against} ({'; '.join(others)})."
    )


def _who(rows: pd.DataFrame, status: str) -> str:
    return listed(list(rows.loc[rows["status"] == status, "backend"].unique()), most=4)


def _lead(view: View, leader: str) -> str:
    """The leader against the baseline, or if it is the baseline, against the next best."""
    result = mean_ranking(view)
    others = [name for name in result.means if name != leader]
    if leader not in result.means or not others:
        return ""
    rival = view.baseline if view.baseline in others else others[0]
    ratio = units.times(result.means[leader] / result.means[rival])
    return f", and averages {ratio} the speed of {rival} over {count(result.cases, 'shared case')}"
