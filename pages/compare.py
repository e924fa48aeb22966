"""The Compare page: what changed between two runs, and one case across all of them."""

import pandas as pd
import streamlit as st

from attncore.errors import InputError
from attncore.report import compare_text
from attncore.report.compare import (
    DRIFT_PERCENT,
    THRESHOLD_PERCENT,
    VERDICTS,
    Comparison,
    compare,
)
from attncore.report.compare_history import history
from attncore.report.figures.changes import changes_figure, history_figure
from attncore.store.runs import Run
from pages.shared import data, text, url
from pages.shared.charts import chart

_ROWS, _CASES = 200, 2000  # the most in a table, and in the list of cases
_RUN_TWICE = (
    "No suite has been run twice yet.\n"
    "Run one again with “Ignore cache” (--force), or add a teammate's run on the Results page."
)


def pick_pair(runs: list[Run]) -> tuple[Run, Run]:
    """By default the newest run that has an earlier one of its suite, and that one."""
    by_id, names = {run.id: run for run in runs}, data.run_names(runs)
    for asked in filter(None, map(st.query_params.get, ("old", "new"))):
        if asked not in by_id:
            text.notice(f"The run {asked} is not here, so another is shown.", "warn")
    earlier: dict[str, Run] = {}
    before = {}
    for run in sorted(runs, key=lambda run: run.started_at):
        before[run.id], earlier[run.suite] = earlier.get(run.suite), run
    new = by_id.get(st.query_params.get("new", ""))
    new = new or next((run for run in runs if before[run.id]), runs[0])
    old = before[new.id] or next(run for run in runs if run is not new)
    old = by_id[url.select("Old run", "old", names, old.id)]
    url.select("New run", "new", names, new.id)
    url.pin("old", [old.id])
    url.pin("new", [new.id])
    return old, new


def percentage(label: str, key: str, default: float, hint: str) -> float:
    typed = url.entry(f"{label} (%)", key, f"{default:g}", width=120, help=hint)
    try:
        return float(typed.strip().rstrip("%").replace(",", "."))
    except ValueError:
        raise InputError(f"{key}: {typed!r} is not a percentage") from None


def results_table(comparison: Comparison) -> None:
    counts = comparison.counts
    options = {verdict: f"{verdict.capitalize()} {count:,}" for verdict, count in counts.items()}
    verdict = url.switch("Verdict", "verdict", options, label_visibility="collapsed")
    rows = comparison.having(verdict)
    if VERDICTS[verdict] != verdict:
        text.small(f"{VERDICTS[verdict].capitalize()}.")
    with st.container(height=330 if len(rows) > 9 else "content", border=False):
        text.table(compare_text.cells(rows.head(_ROWS)), compare_text.HEADINGS)
    if len(rows) > _ROWS:
        text.small(f"The first {_ROWS} are shown; attncore compare --all lists every one.")


def case_history(comparison: Comparison, runs: list[Run]) -> None:
    cases = text.cut_list(comparison.results.drop_duplicates("case_id"), _CASES, "cases")
    names = dict(zip(cases["case_id"], cases["case"], strict=True))
    with st.container(horizontal=True):
        points = history_of(tuple(runs), url.select("History of one case", "case", names))
        if len(cards := list(points["device"].dropna().unique())) > 1:
            usual = next(iter(comparison.new.devices), None)
            points = points[points["device"] == url.select("Card", "device", cards, usual)]
    if figure := history_figure(points, height=240):
        chart(figure, "history", clickable=False)
    else:
        text.small("No run has a correct, timed result for this case.")


def environment(comparison: Comparison) -> None:
    text.say("What differs between the environments", "eyebrow")
    if changed := [(d.what, d.old, d.new) for d in comparison.differences]:
        text.table(changed, ("", "old", "new"))
    else:
        text.small("Nothing: the same card, driver, library versions and clocks.")


@st.cache_resource(max_entries=8, show_spinner=False, hash_funcs={Run: repr})
def comparison_of(old: Run, new: Run, threshold: float, drift: float, pair: str) -> Comparison:
    return compare(old, new, threshold, drift, [pair] if pair else [])


@st.cache_resource(max_entries=8, show_spinner=False, hash_funcs={Run: repr})
def history_of(runs: tuple[Run, ...], case_id: str) -> pd.DataFrame:
    return history(runs, case_id)


runs = data.saved_runs()
if len(runs) < 2:
    text.empty(_RUN_TWICE)
    st.stop()
with st.container(horizontal=True, vertical_alignment="bottom"):
    old, new = pick_pair(runs)
    threshold = percentage("Threshold", "threshold", THRESHOLD_PERCENT, "The least that counts.")
    drift = percentage("Drift", "drift", DRIFT_PERCENT, "How far times move between runs.")
    hint = "Compares two differently named kernels, as --as does."
    pair = url.entry("Renamed", "as", placeholder="OLD=NEW", width=160, help=hint).strip()
    download = st.empty()
try:
    comparison = comparison_of(old, new, threshold, drift, pair)
except InputError as error:
    text.empty(str(error))
    st.stop()
download.download_button(
    "Markdown",
    compare_text.to_markdown(comparison),
    "comparison.md",
    "text/markdown",
    on_click="ignore",
    icon=":material/download:",
    help="For a pull request.",
)
tone: text.Tone = "good" if comparison.timed and not comparison.only_old else "warn"
text.notice(
    f"{compare_text.headline(comparison)}: {compare_text.tally(comparison)}.",
    "bad" if comparison.regressions else tone,
)
warnings = [*compare_text.cautions(comparison), *compare_text.pairing(comparison)]
text.notice("\n".join(warnings), "warn")
left, right = st.columns(2, gap="medium")
with left:
    if figure := changes_figure(comparison, height=320):
        chart(figure, "changes", clickable=False)
with right:
    case_history(comparison, runs)
results_table(comparison)
text.small(compare_text.rule(comparison))
left, right = st.columns(2, gap="medium")
with left:
    environment(comparison)
if means := comparison.by_backend():
    with right:
        text.say("By backend", "eyebrow")
        cells = [(name, compare_text.percent(change), count) for name, change, count in means]
        text.table(cells, ("", "geometric mean change", "cases"), swatch=True)
