"""Who is fastest: one short sentence, and what a reader must know besides before quoting it."""

from dataclasses import dataclass, replace
from typing import Any

from attncore.report import units
from attncore.report.fields import listed
from attncore.report.frames import View
from attncore.report.ranking import (
    geometric_means,
    mean_ranking,
    places,
    shared_means,
    shared_settings,
    wins,
)
from attncore.report.speedups import video_references
from attncore.report.units import count
from attncore.result import PASSED
from attncore.selection import closeness


@dataclass(frozen=True)
class Finding:
    sentence: str
    details: str = ""  # they can change the conclusion, so they are never folded away

    def with_details(self, *more: str) -> "Finding":
        return replace(self, details=" ".join(filter(None, (self.details, *more))))


def fastest(view: View, whole: View | None = None) -> Finding:
    """The main finding for one workload. If `view` is a part of `whole`, it says so."""
    if reason := _why_no_ranking(view):
        return Finding(reason)
    if _best_window(view):
        return _window_finding(view, whole or view)
    if len(mean_ranking(view).means) < 2:
        return most_wins(view, whole)
    return Finding(_mean_sentence(view)).with_details(
        _leaders_wins(view),
        _noise(view),
        _coverage(view),
        _other_clock(view),
        _beyond_the_part(view, whole),
    )


def most_wins(view: View, whole: View | None = None) -> Finding:
    """The finding in cases won, which needs no baseline."""
    if reason := _why_no_ranking(view):
        return Finding(reason)
    won = wins(view)
    cases = count(won.contested, "case")
    if not won.contested:
        names = listed(list(view.rows.loc[view.rows["competes"], "series"].unique()))
        return Finding(f"No case has two correct results to compare: only {names} ran.")
    at_top = {s: (won.alone.get(s, 0), won.tied.get(s, 0)) for s in won.alone | won.tied}
    if not at_top:
        return Finding("These timings are too noisy to name a winner.")
    alone, tied = max(at_top.values(), key=lambda counts: (sum(counts), counts[0]))
    leaders = [series for series, counts in at_top.items() if counts == (alone, tied)]
    several = len(leaders) > 1
    if alone:
        ties = f", and tied in {tied:,} more" if tied else ""
        claim = f"{'are each' if several else 'is'} fastest in {alone:,} of {cases}{ties}"
    else:
        claim = f"{'tie' if several else 'ties'} for fastest in {tied:,} of {cases}"
    others = [f"{series} wins {n:,}" for series, n in won.alone.items() if series not in leaders]
    return Finding(f"{listed(leaders)} {claim}.").with_details(
        f"{listed(others, 4)}." if others else "", _noise(view), _beyond_the_part(view, whole)
    )


def least_memory(view: View) -> Finding:
    rows = view.rows[view.rows["competes"]]
    # A kernel may need nothing beyond its inputs, and a geometric mean cannot take a zero.
    result = shared_means(rows.assign(needed=rows["peak_bytes"].clip(lower=1)), "needed")
    if len(result.means) < 2:
        return Finding("There are no two correct results whose memory can be compared.")
    least, most = min(result.means.values()), max(result.means.values())
    lean = [series for series, mean in result.means.items() if closeness(mean / least, False)[0]]
    if len(lean) == len(result.means):
        return Finding(f"{listed(lean)} need the same memory, {units.memory(least)} on average.")
    return Finding(
        f"{listed(lean, 4)} {_verb(lean, 'need')} the least memory, "
        f"{units.memory(least)} on average.",
        f"{next(iter(result.means))} needs the most, {units.memory(most)}. "
        f"These are means over {count(result.cases, 'case')}, and leave out the inputs.",
    ).with_details(not_averaged(result.left_out))


def not_averaged(left_out: dict[str, int]) -> str:
    return f"{listed(list(left_out), 4)} ran too few of these cases to count." if left_out else ""


def _why_no_ranking(view: View) -> str:
    rows = view.rows
    if rows["time_us"].isna().all():
        return "Nothing was timed, so there is no ranking."
    if not rows["status"].isin(PASSED).any():
        return "No result has passed a check, so there is no ranking."
    if not rows["competes"].any():
        return "Every result that passed is approximate, so there is no ranking."
    return ""


def _mean_sentence(view: View) -> str:
    """The leader against the baseline, or if it is the baseline, against the next best."""
    result, top = mean_ranking(view), places(view)[0]
    on_average = " on average" if result.cases > 1 else ""
    names = listed(top.series, 4)
    if top.in_doubt:
        return f"These timings are too noisy to choose between {names}."
    claim = f"{names} {'tie for' if len(top.series) > 1 else 'is'} fastest"
    others = [series for series in result.means if series not in top.series]
    if not others:
        return f"{claim}{on_average}."
    rival = view.baseline if view.baseline in others else others[0]
    ratio = units.times(result.means[top.series[0]] / result.means[rival])
    return f"{claim}, at {ratio} the speed of {rival}{on_average}."


def _leaders_wins(view: View) -> str:
    """A mean can hide that another backend wins more often."""
    won, top = wins(view), places(view)[0].series
    if won.contested < 2 or won.too_noisy == won.contested:
        return ""
    leader = max(top, key=lambda series: won.alone.get(series, 0))
    alone, tied = won.alone.get(leader, 0), won.tied.get(leader, 0)
    text = f"{leader if len(top) > 1 else 'It'} wins {alone:,} of {count(won.contested, 'case')}"
    text += f" and ties in {tied:,}" if tied else ""
    rival = next((series for series in won.alone if series != leader), None)
    rivals_wins = won.alone[rival] if rival else 0
    text += f"; {rival} wins {rivals_wins:,}" if rival else ""
    rest = won.contested - won.too_noisy - alone - tied - rivals_wins
    return f"{text}; other backends win or share {rest:,}." if rest else f"{text}."


def _noise(view: View) -> str:
    noisy = wins(view).too_noisy
    return f"Too noisy to call: {count(noisy, 'case')}." if noisy else ""


def _coverage(view: View) -> str:
    """What the means leave out."""
    result, said = mean_ranking(view), []
    if result.cases < len(view.cases):
        only = shared_settings(view, result)
        said.append(
            f"The average is over the {result.cases:,} of {len(view.cases):,} cases that every "
            "backend ran" + (f" ({only})." if only else ".")
        )
    return " ".join(filter(None, [*said, not_averaged(result.left_out)]))


def _other_clock(view: View) -> str:
    """For when the cost of launching a kernel would put another backend first."""
    rows = mean_ranking(view).rows
    if view.clock != "device" or not rows["host_bound"].any() or rows["call_us"].isna().any():
        return ""
    means = geometric_means(rows["speedup"] * rows["time_us"] / rows["call_us"], rows["series"])
    best = max(means.values())
    leaders = [series for series, mean in means.items() if closeness(best / mean, False)[0]]
    if set(leaders) & set(places(view)[0].series):
        return ""
    lead = f"{listed(leaders)} {_verb(leaders, 'lead')}"
    return f"On the call clock, which adds Python's launch time, {lead}."


def _beyond_the_part(view: View, whole: View | None) -> str:
    if whole is None or len(view.cases) == len(whole.cases):
        return ""
    text = f"This chart shows {len(view.cases):,} of {count(len(whole.cases), 'case')}"
    if not whole.is_video and len(mean_ranking(whole).means) > 1:
        leaders = places(whole)[0].series
        if not places(view) or not set(leaders) & set(places(view)[0].series):
            return f"{text}; overall, {listed(leaders, 4)} {_verb(leaders, 'lead')}."
    return f"{text}."


def _best_window(view: View) -> dict[Any, Any] | None:
    """The row of a sliding-tile case with the largest speedup."""
    rows = view.rows
    speedups = rows["speedup"][rows["competes"] & (rows["theoretical_speedup"] > 1)].dropna()
    return rows.loc[[speedups.idxmax()]].to_dict("records")[0] if len(speedups) else None


def _window_finding(view: View, whole: View) -> Finding:
    best, overall = _best_window(view), _best_window(whole)
    assert best and overall
    found = Finding(
        f"{best['series']} is {units.times(best['speedup'])} as fast as {view.against} "
        f"{_on_its_canvas(best)}."
    )
    scope = f"This is the best of {count(len(whole.cases), 'case')}."
    if units.times(overall["speedup"]) != units.times(best["speedup"]):
        scope = (
            f"The best in the whole run is {overall['series']}'s "
            f"{units.times(overall['speedup'])} over {view.against}, {_on_its_canvas(overall)}."
        )
    rows = view.rows[view.rows["competes"]].dropna(subset="speedup")
    rows = rows.sort_values("speedup", ascending=False)
    peers = rows[(rows["case_id"] == best["case_id"]) & (rows["series"] != best["series"])]
    dense_ids, _ = video_references(rows)
    dense = rows[rows["case_id"].isin(dense_ids[rows["case_id"] == best["case_id"]])]
    return found.with_details(
        *(_runner_up(best, row) for row in peers.head(1).to_dict("records")),
        *(_against_dense(best, row, view) for row in dense.head(1).to_dict("records")),
        _beyond_theory(best, view),
        scope,
    )


def _on_its_canvas(row: dict[Any, Any]) -> str:
    canvas, window = (row[f"by_{field}"].replace("x", "×") for field in ("canvas", "tile_window"))
    return f"on a {canvas} canvas with a {window} window"


def _beyond_theory(best: dict[Any, Any], view: View) -> str:
    if best["speedup"] <= best["theoretical_speedup"]:
        return ""
    theory = units.times(best["theoretical_speedup"])
    return f"The theoretical {theory} is lower, as it assumes a kernel as fast as {view.baseline}."


def _runner_up(best: dict[Any, Any], row: dict[Any, Any]) -> str:
    overlaps = row["time_low_us"] <= best["time_high_us"]
    tied, in_doubt = closeness(best["speedup"] / row["speedup"], overlaps)
    if tied:
        return f"With the same window, {row['series']} ties with it."
    doubt = ", but the timings are too noisy to choose" if in_doubt else ""
    return f"With the same window, {row['series']} reaches {units.times(row['speedup'])}{doubt}."


def _against_dense(best: dict[Any, Any], dense: dict[Any, Any], view: View) -> str:
    """The baseline may be a slow dense kernel, which flatters any sparse one."""
    if dense["series"] == view.baseline:
        return ""
    gain = best["speedup"] / dense["speedup"]
    if gain < 1:
        return f"But dense {dense['series']} is faster still, at {units.times(dense['speedup'])}."
    return (
        f"Against the fastest dense kernel, {dense['series']}, {best['series']} gains "
        f"{units.times(gain)}."
    )


def _verb(subjects: list[str], verb: str) -> str:
    return verb if len(subjects) > 1 else f"{verb}s"
