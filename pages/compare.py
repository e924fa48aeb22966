"""The Compare page: what changed between two runs, and one case across all of them."""

from functools import partial

import streamlit as st

from attncore.analysis.compare.caveats import comparison_caveats
from attncore.analysis.compare.comparison import THRESHOLD_PERCENT, Comparison, compare
from attncore.analysis.compare.gate import comparison_fails, comparison_gaps
from attncore.analysis.compare.history import history
from attncore.analysis.statistics import DRIFT_PERCENT
from attncore.errors import InputError
from attncore.report import markup
from attncore.report.charts.changes import changes_figure, history_figure
from attncore.report.text.caveats import sentences
from attncore.report.text.comparison import (
    SAME_ENVIRONMENT,
    backends_section,
    environment_section,
    outcome,
    threshold_rule,
    to_markdown,
    verdict_counts,
    verdict_section,
)
from attncore.report.text.runs import suite_name
from attncore.store.run_file import Run
from pages.widgets import data, query, text, url
from pages.widgets.charts import chart
from pages.widgets.downloads import download

_ROWS, _CASES = 200, 2000  # the most in a table, and in the list of cases
cached = st.cache_resource(max_entries=8, show_spinner=False, hash_funcs={Run: repr})


def pick_pair(runs: list[Run]) -> tuple[Run, Run]:
    """By default the newest run that has an earlier one of its suite, and that one.

    Of the examples, only a suite on two cards is worth comparing.
    """
    by_id, names = {run.id: run for run in runs}, data.run_names(runs)
    data.note_missing(by_id, "old")
    data.note_missing(by_id, "new")
    earlier: dict[str, Run] = {}
    before = {}
    for run in sorted(runs, key=lambda run: run.started_at):
        suite = suite_name(run)  # which tells grids of different layers apart
        before[run.id], earlier[suite] = earlier.get(suite), run
    new = by_id.get(query.get("new"))
    pairs = ((old, run) for run in runs if (old := before[run.id]))
    telling = (run for old, run in pairs if run.origin != "example" or old.devices != run.devices)
    new = new or next(telling, runs[0])
    old = before[new.id] or next(run for run in runs if run is not new)
    keep_both = partial(query.note_edit, "old", "new")
    old = by_id[url.select("Old run", "old", names, old.id, on_change=keep_both)]
    url.select("New run", "new", names, new.id, on_change=keep_both)
    query.put("old", old.id)
    query.put("new", new.id)
    return old, new


def percentage(key: str, typed: str) -> float:
    try:
        return float(typed.strip().rstrip("%").replace(",", "."))
    except ValueError:
        raise InputError(f"{key}: {typed!r} is not a percentage") from None


def results_table(comparison: Comparison) -> None:
    counts = comparison.counts
    options = {verdict: f"{verdict.capitalize()} {count:,}" for verdict, count in counts.items()}
    verdict = url.switch("Verdict", "verdict", options, label_visibility="collapsed")
    title, headings, cells, more = verdict_section(comparison, verdict, _ROWS)
    text.small(title)
    with st.container(height=330 if len(cells) > 9 else "content", border=False):
        text.table(cells, headings, wide=True)
    text.small(f"attncore compare --all lists {more:,} more." if more else "")


def case_history(comparison: Comparison, runs: list[Run]) -> None:
    cases = text.cut_list(comparison.results.drop_duplicates("case_id"), _CASES, "cases")
    names = dict(zip(cases["case_id"], cases["case"], strict=True))
    with st.container(horizontal=True):
        points = cached(history)(runs, url.select("History of one case", "case", names))
        if len(cards := list(points["device"].dropna().unique())) > 1:
            usual = next(iter(comparison.new.devices), None)
            points = points[points["device"] == url.select("Card", "device", cards, usual)]
    if points["run_id"].nunique() == 1:
        text.small("Only one run has timed this case on this card, so it has no history yet.")
    elif figure := history_figure(points, height=280):
        chart(figure, "history", clickable=False)
    else:
        text.small("No run has a correct, timed result for this case.")


def conclusion(comparison: Comparison) -> None:
    gaps = comparison_gaps(comparison)
    tone: text.Tone = "bad" if comparison_fails(comparison) else "good"
    if comparison.across_cards and comparison.timed and not gaps:
        tone = "bad" if "newly failing" in comparison.counts else "info"
    headline = markup.paragraph(f"{outcome(comparison)}.", "finding")
    st.html(f'<div class="notice {tone}">{headline}</div>')
    text.small(f"{verdict_counts(comparison)}.")
    text.notice("\n".join(sentences(gaps)), "bad")
    text.notice("\n".join(sentences(comparison_caveats(comparison))), "warn")


text.page_title(
    "Compare two runs", "What got faster, slower or broke, between two versions or two cards."
)
runs = data.saved_runs()
if len(runs) < 2:
    text.empty(
        "No suite has been run twice yet.\n"
        "Run one again with “Ignore cache” (--force), or add a teammate's run on the Results page."
    )
    st.stop()
body = st.container(gap="xsmall")
with body, st.container(horizontal=True, vertical_alignment="bottom"):
    old, new = pick_pair(runs)
    with st.popover("Options", icon=":material/tune:"):
        hint = "The least change that counts."
        threshold = url.entry("Threshold (%)", "threshold", f"{THRESHOLD_PERCENT:g}", help=hint)
        hint = "How far times move between two runs of the same code."
        drift = url.entry("Drift (%)", "drift", f"{DRIFT_PERCENT:g}", help=hint)
        hint = "Compares two differently named kernels, as --as does."
        pair = url.entry("Renamed", "as", placeholder="OLD=NEW", help=hint).strip()
    beside_options = st.empty()
limits = percentage("threshold", threshold), percentage("drift", drift)
comparison = cached(compare)(old, new, *limits, [pair] if pair else [])
with beside_options:
    download("Markdown", to_markdown(comparison), "comparison.md", help="For a pull request.")
with body:
    conclusion(comparison)
    if figure := changes_figure(comparison, height=350):
        left, right = st.columns([2, 1], gap="medium")
        with left:
            chart(figure, "changes", clickable=False)
        with right:
            text.small("Each mean is over that backend's own cases, so they are no ranking.")
            means = backends_section(comparison)
            text.table(means.cells, means.headings, swatch=True)
        text.folded(
            "How this is judged",
            "A dot is one backend on one case; the large ones count as a change.",
            threshold_rule(comparison),
        )
results_table(comparison)
left, right = st.columns(2, gap="medium")
with left:
    text.say("What differs between the environments", "eyebrow")
    if (changed := environment_section(comparison)).cells:
        text.table(changed.cells, changed.headings, wide=True)
    else:
        text.small(SAME_ENVIRONMENT)
with right:
    case_history(comparison, runs)
