"""Who is fastest: one short sentence, and what a reader must know besides before quoting it."""

from collections.abc import Iterator

from attncore.analysis.dimensions import column, values_of
from attncore.analysis.ranking import (
    Standings,
    Wins,
    best_window,
    leaders,
    leads_on_more_cases,
    mean_ranking,
    means_cover_every_contest,
    on_the_call_clock,
    places,
    shared_means,
    standings,
    top_on_the_call_clock,
    wins,
)
from attncore.analysis.roofline import Roofline
from attncore.analysis.skew import SkewCosts
from attncore.analysis.statistics import closeness
from attncore.analysis.views import View
from attncore.report import units
from attncore.report.text import Finding, fields
from attncore.report.text.video import window_finding
from attncore.report.units import count, listed
from attncore.result import PASSED

_CALL_CLOCK = "On the call clock, which adds Python's launch time,"
TIE_RULE = (
    "A tie is within 2%, or within 5% with overlapping 95% intervals. "
    "A wider gap whose intervals still overlap is too noisy to call."
)


def fastest(view: View, whole: View | None = None) -> Finding:
    """The main finding for one workload. If `view` is a part of `whole`, it says so."""
    if reason := _why_no_ranking(view):
        return Finding(reason)
    if best_window(view):
        return window_finding(view, whole or view)
    if len(mean_ranking(view).means) < 2:
        return most_wins(view, whole)
    sentence, cases = _mean_sentence(view), mean_ranking(view).cases
    if not (means_cover_every_contest(view) or places(view)[0].in_doubt):
        sentence = f"Taking only {cases:,} of {len(view.cases):,} cases, {sentence}"
    return Finding(sentence).with_details(
        *_other_leads(view),
        _leaders_wins(view),
        _noise(wins(view)),
        _coverage(view),
        _not_averaged(mean_ranking(view).left_out),
        _other_clock(view),
        _beyond_the_part(view, whole),
    )


def fastest_in_every_case(view: View, whole: View | None = None) -> Finding:
    """For a chart that shows each case. A mean over only some of them does not head it."""
    means = mean_ranking(view)
    if best_window(view) or len(means.means) < 2 or means_cover_every_contest(view):
        return fastest(view, whole)
    return _wins_finding(view, wins(view)).with_details(
        f"Over the {_shared_cases(view)}: {_mean_sentence(view)}",
        _not_averaged(means.left_out),
        _other_clock(view),
        _beyond_the_part(view, whole),
    )


def most_wins(view: View, whole: View | None = None) -> Finding:
    """The finding in cases won, which needs no baseline."""
    return _wins_finding(view, wins(view)).with_details(_beyond_the_part(view, whole))


def against_rivals(found: Standings) -> Finding:
    """Cases won, and how the leader fares on all that it ran, since wins hide losses."""
    finding = _wins_finding(found.view, found.wins)
    for leader in found.wins.leaders[:2]:
        own = found.rows[found.rows["series"] == leader]
        rival = own["rival"].iloc[0] if own["rival"].nunique() == 1 else "the fastest other backend"
        finding = finding.with_details(
            f"Over its {count(len(own), 'case')}, {leader} averages "
            f"{units.times(found.means[leader])} the speed of {rival}, and "
            f"{units.times(own['lead'].min())} at worst."
        )
    calls = on_the_call_clock(found.view)
    by_call = standings(calls).wins.leaders if calls else []
    if by_call and not set(by_call) & set(found.wins.leaders):
        most_often = f"{listed(by_call)} {_verb(by_call, 'come')} first most often."
        return finding.with_details(f"{_CALL_CLOCK} {most_often}")
    return finding


def _wins_finding(view: View, won: Wins) -> Finding:
    if reason := _why_no_ranking(view):
        return Finding(reason)
    if not won.contested:
        names = listed(list(view.rows.loc[view.rows["competes"], "series"].unique()))
        return Finding(f"No case has two correct results to compare, of {names}.")
    if not (top := won.leaders):
        return Finding("These timings are too noisy to name a winner.")
    alone, tied = won.alone[top[0]], won.tied[top[0]]
    cases = count(won.contested, "case")
    if alone:
        ties = f", and tied in {tied:,} more" if tied else ""
        claim = f"{'are each' if top[1:] else 'is'} fastest in {alone:,} of {cases}{ties}"
    else:
        claim = f"{_verb(top, 'tie')} for fastest in {tied:,} of {cases}"
    others = [_wins_of(series, won) for series in won.alone if series not in top]
    return Finding(f"{listed(top)} {claim}.").with_details(
        f"{listed(others, 4)}." if others else "", _noise(won)
    )


def _wins_of(series: str, won: Wins) -> str:
    """A backend that ran few of the cases would otherwise seem to have lost the rest, and one
    with more wins than the leader would seem to lead."""
    ran_few = won.ran[series] < won.contested / 2
    out_of = f" of its {won.ran[series]:,}" if ran_few else ""
    wins_more = won.alone[series] > won.alone[won.leaders[0]]
    ties = f" (and ties in {won.tied[series]:,})" if wins_more else ""
    return f"{series} wins {won.alone[series]:,}{out_of}{ties}"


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
    ).with_details(_not_averaged(result.left_out))


def skew_finding(costs: SkewCosts) -> Finding:
    """Only a backend that ran every batch can be said to cope best."""
    worst, most = next(iter(costs.means.items()))
    batches = costs.rows["case_id"].nunique()
    sentence = f"On uneven lengths, {worst} takes {units.times(most)} as long per token"
    ran_all = [series for series in costs.means if costs.batches[series] == batches]
    if ran_all and (best := ran_all[-1]) != worst:
        sentence += f"; {best} copes best, at {units.times(costs.means[best])}"
    ran_fewer = listed([series for series in costs.means if series not in ran_all], 4)
    highest = costs.rows.iloc[costs.rows["skew_cost"].argmax()]
    over = "1 batch"
    if batches > 1:
        over = (
            f"{batches:,} batches. These are means, and the highest cost on one batch is "
            f"{units.times(highest['skew_cost'])}, for {highest['series']}"
        )
    return Finding(f"{sentence}.").with_details(
        f"Each backend is set against itself on equal lengths, over {over}.",
        f"{ran_fewer} ran only some of them, and so cannot come first." if ran_fewer else "",
        "Lower is better, but one that loses little can still be slow on both.",
    )


def roofline_finding(roofline: Roofline) -> Finding:
    rows = roofline.rows
    result = shared_means(rows[rows["competes"]], "reached")
    if not result.means:
        return Finding("No correct result can be set against the card's ceilings.")
    series, share = next(iter(result.means.items()))
    limited = rows.loc[rows["memory_bound"], "case_id"].nunique()
    drawn = count(rows["case_id"].nunique(), "case")
    own = rows[(rows["series"] == series) & ~rows["memory_bound"]]
    in_8_bits = f"{series} uses 8-bit arithmetic, whose own ceiling is higher and was not measured."
    return Finding(
        f"{series} comes closest to the card's ceiling, at {units.share(share)} of it.",
        f"That is its geometric mean over the {count(result.cases, 'case')} in common. "
        f"Memory bandwidth sets the ceiling in {limited:,} of the {drawn} drawn.",
    ).with_details(
        in_8_bits if own["precision"].notna().any() else "", _not_averaged(result.left_out)
    )


def _not_averaged(left_out: dict[str, int]) -> str:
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
    if not (rival := _named_rival(view)):
        return f"{claim}{on_average}."
    ratio = units.times(result.means[top.series[0]] / result.means[rival])
    return f"{claim}, at {ratio} the speed of {rival}{on_average}."


def _named_rival(view: View) -> str | None:
    others = [series for series in mean_ranking(view).means if series not in places(view)[0].series]
    return view.baseline if view.baseline in others else next(iter(others), None)


def _other_leads(view: View) -> Iterator[str]:
    """A mean leaves out the cases that a third backend lacks. Those may change the ratio that the
    finding gives, or put another rival ahead."""
    means, top = mean_ranking(view).means, places(view)[0]
    if top.in_doubt:
        return
    leader, named = top.series[0], (*top.series, _named_rival(view))
    for rival, (lead, cases) in leads_on_more_cases(view).items():
        loses = lead < 1 and not any(closeness(1 / lead, False))
        change = lead / (means[leader] / means[rival])
        has_changed = not any(closeness(max(change, 1 / change), False))
        if loses or (has_changed and rival in named):
            both = f"all {cases:,} cases that both passed"
            yield f"Over {both}, {leader} has {units.times(lead)} the speed of {rival}."


def _leaders_wins(view: View) -> str:
    """A mean can hide that another backend wins more often."""
    won, top = wins(view), places(view)[0].series
    if won.contested < 2 or won.too_noisy == won.contested:
        return ""
    leader = max(top, key=lambda series: won.alone[series])
    alone, tied = won.alone[leader], won.tied[leader]
    text = f"{leader if len(top) > 1 else 'It'} wins {alone:,} of {count(won.contested, 'case')}"
    text += f" and ties in {tied:,}" if tied else ""
    rest = won.contested - won.too_noisy - alone - tied
    if rival := next((series for series in won.alone if series != leader), None):
        text += f"; {rival} wins {won.alone[rival]:,}"
        rest -= won.alone[rival]
    return f"{text}; other backends win or share {rest:,}." if rest else f"{text}."


def _noise(won: Wins) -> str:
    return f"Too noisy to call: {count(won.too_noisy, 'case')}." if won.too_noisy else ""


def _coverage(view: View) -> str:
    is_whole = mean_ranking(view).cases == len(view.cases)
    return "" if is_whole else f"The average is over the {_shared_cases(view)}."


def _shared_cases(view: View) -> str:
    """Those of the means, with the settings that vary in the view but not in them."""
    result = mean_ranking(view)
    lost = [field for field in view.swept if result.rows[column(field)].nunique() == 1]
    settings = (fields.setting(field, values_of(result.rows, field)[0]) for field in lost)
    only = ", ".join(text if text.startswith("no") else f"only {text}" for text in settings)
    cases = f"{result.cases:,} of {len(view.cases):,} cases that every averaged backend passed"
    return f"{cases} ({only})" if only else cases


def _other_clock(view: View) -> str:
    if not (top := top_on_the_call_clock(view)):
        return ""
    names = listed(top.series, 4)
    if top.in_doubt:
        return f"{_CALL_CLOCK} it trails {names}, which are too noisy to rank."
    return f"{_CALL_CLOCK} {names} {_verb(top.series, 'lead')}."


def _beyond_the_part(view: View, whole: View | None) -> str:
    if whole is None or len(view.cases) == len(whole.cases):
        return ""
    text = f"This chart shows {len(view.cases):,} of {count(len(whole.cases), 'case')}"
    overall = [] if whole.is_video else leaders(whole)
    if overall and not set(overall) & set(leaders(view)):
        names = listed(overall, 4)
        if means_cover_every_contest(whole):
            return f"{text}; overall, {names} {_verb(overall, 'lead')}."
        return f"{text}; overall, {names} {_verb(overall, 'come')} first most often."
    return f"{text}."


def _verb(subjects: list[str], verb: str) -> str:
    return verb if len(subjects) > 1 else f"{verb}s"
