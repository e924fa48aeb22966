"""A comparison in words and cells, which the terminal, the page and Markdown share."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from attncore.analysis.compare.caveats import comparison_caveats
from attncore.analysis.compare.comparison import TIMED, Comparison
from attncore.analysis.compare.gate import comparison_gaps, strict_gaps
from attncore.analysis.statistics import DRIFT_FLOOR_US, geometric_mean
from attncore.report import units
from attncore.report.text.caveats import sentences
from attncore.report.text.fields import VERDICT_TITLES
from attncore.report.text.runs import run_heading
from attncore.result import NOT_RUN
from attncore.store.run_file import Run

NOTABLE = ("newly failing", "slower", "faster", "fixed", "unclear", "missing", "still failing")
_MARKDOWN_ROWS = 25  # for each verdict: a pull request's comment holds 65,536 characters
_MARKDOWN_CELL = 120
_COLUMN_TITLES = {
    "device": "card",
    "cuda": "CUDA",
    "cudnn": "cuDNN",
    "triton": "Triton",
    "python": "Python",
    "cpu_threads": "CPU threads",
    "attncore_version": "attncore",
    "method_version": "measuring method",
    "timing_method": "timing method",
    "throttle_reasons": "throttled by",
    "sm_clock_mhz": "SM clock (median)",
    "memory_clock_mhz": "memory clock (median)",
    "other_processes": "another process on the card",
}
SAME_ENVIRONMENT = "The same card, driver, library versions and clocks."
Quote = Callable[[str], str]  # for text from a file


class Section(NamedTuple):
    title: str
    headings: Sequence[str]
    cells: Sequence[Sequence[str]]
    more: int = 0  # the rows that are left off


def change(fraction: float) -> str:
    return f"{fraction:+.1%}" if units.known(fraction) else ""


def outcome(comparison: Comparison, strict: bool = False, quote: Quote = str) -> str:
    """Between two cards, a slower result is no regression, and a faster one rules none out."""
    refused = strict and not comparison.regressions and strict_gaps(comparison)
    if refused:
        return "Failed under --strict"
    if comparison.across_cards and comparison.timed:
        return _between_cards(comparison, quote)
    if comparison.regressions:
        return _regressions(comparison)
    if not comparison.timed:
        return "No times were compared"
    if comparison_gaps(comparison):
        return "Failed: the new run is incomplete"
    return f"No regression in {units.count(comparison.timed, 'timed result')}"


def _regressions(comparison: Comparison) -> str:
    """A failure fails the gate even if the old run never ran it, but nothing got worse there."""
    was = comparison.having("newly failing")["status_old"]
    untried = int((was.isna() | was.isin(NOT_RUN)).sum())
    worse = comparison.regressions - untried
    parts = [units.count(worse, "regression")] if worse else []
    if untried:
        parts.append(f"{units.count(untried, 'failure')} in results that the old run lacks")
    return ", and ".join(parts)


def card_name(run: Run) -> str:
    return " and ".join(run.devices).replace("NVIDIA ", "") or "an unknown card"


def _between_cards(comparison: Comparison, quote: Quote) -> str:
    old, new = (quote(card_name(run)) for run in (comparison.old, comparison.new))
    results = units.count(comparison.timed, "result")
    ratios = {
        "faster": 1 / (1 + comparison.having("faster")["change"]),
        "slower": 1 + comparison.having("slower")["change"],
    }
    more, fewer = sorted(ratios, key=lambda word: -len(ratios[word]))

    def extent(word: str) -> str:
        return f" (by up to {units.times(ratios[word].max())})" if len(ratios[word]) else ""

    if len(ratios[more]):
        claim = f"{new} is {more} than {old} in {len(ratios[more]):,} of {results}{extent(more)}"
        claim += f", and {fewer} in {len(ratios[fewer]) or 'none'}{extent(fewer)}"
    else:
        claim = f"{new} is not clearly faster or slower than {old} in any of {results}"
    if failing := len(comparison.having("newly failing")):
        claim += f"; {units.count(failing, 'result')} newly failing"
    return claim


def verdict_counts(comparison: Comparison) -> str:
    return "; ".join(f"{n:,} {VERDICT_TITLES[verdict]}" for verdict, n in comparison.counts.items())


def threshold_rule(comparison: Comparison) -> str:
    drift = f"{comparison.drift_percent:g}%"
    drift += f" (at least {DRIFT_FLOOR_US} µs)" if comparison.drift_percent else ""
    return (
        f"A change in device time counts when it is over {comparison.threshold_percent:g}% and "
        f"over the noise: both medians' 95% intervals, and a drift between runs of {drift}."
    )


def verdict_section(comparison: Comparison, verdict: str, most: int, quote: Quote = str) -> Section:
    results = comparison.having(verdict)
    cells = [_cells(row, quote) for row in results.head(most).to_dict("records")]
    title = f"{VERDICT_TITLES[verdict].capitalize()} ({len(results):,})"
    headings = ("case", "backend", "old", "new", "change", "noise", "remark")
    return Section(title, headings, cells, len(results) - len(cells))


def _cells(row: Mapping[Any, Any], quote: Quote) -> list[str]:
    times = units.duration(row["old_us"]), units.duration(row["new_us"])
    changes = change(row["change"]), change(row["noise"]).replace("+", "±")
    return [quote(row["case"]), quote(row["backend"]), *times, *changes, quote(_remark(row))]


def _remark(row: Mapping[Any, Any]) -> str:
    row = {name: value for name, value in row.items() if units.known(value)}
    was, now = (row.get(f"status_{side}", "absent") for side in ("old", "new"))
    if was == now and row["verdict"] in TIMED:
        was, now = (row.get(f"timing_method_{side}", "absent") for side in ("old", "new"))
        return f"timed differently: {was} → {now}" if was != now else ""
    if "reason" in row:
        return f"{was} → {now}: {row['reason']}"
    return f"{was} → {now}" if was != now else ""


def backends_section(comparison: Comparison, quote: Quote = str) -> Section:
    changes = comparison.having(*TIMED).groupby("backend")["change"]
    means = [(str(name), geometric_mean(1 + own) - 1, len(own)) for name, own in changes]
    means.sort(key=lambda mean: -abs(mean[1]))
    cells = [(quote(backend), change(mean), str(cases)) for backend, mean, cases in means]
    return Section("By backend", ("backend", "geometric mean change", "cases"), cells)


def environment_section(comparison: Comparison, quote: Quote = str) -> Section:
    cells = [
        [quote(text) for text in (_COLUMN_TITLES.get(what, what), *values)]
        for what, values in comparison.differences.items()
    ]
    return Section("Environment", ("what differs", "old", "new"), cells)


def to_markdown(comparison: Comparison, strict: bool = False) -> str:
    old, new = (_code(run_heading(run)) for run in (comparison.old, comparison.new))
    parts = [f"## attncore: {outcome(comparison, strict, _code)}", f"{old} → {new}"]
    parts.append(f"{verdict_counts(comparison)}.")
    parts += [f"> {text}" for text in sentences(comparison_caveats(comparison), _code)]
    for title, gaps in (
        ("The new run is incomplete", comparison_gaps(comparison)),
        ("Refused by --strict", strict_gaps(comparison) if strict else []),
    ):
        lines = [f"- {text}" for text in sentences(gaps[:_MARKDOWN_ROWS], _code)]
        parts += _block(title, lines, len(gaps) - len(lines))
    sections = [verdict_section(comparison, v, _MARKDOWN_ROWS, _code) for v in NOTABLE]
    sections += [backends_section(comparison, _code), environment_section(comparison, _code)]
    for title, headings, cells, more in sections:
        rows = (headings, ["---"] * len(headings), *cells) if cells else ()
        parts += _block(title, [f"| {' | '.join(row)} |" for row in rows], more)
    parts += [] if comparison.differences else [SAME_ENVIRONMENT]
    return "\n\n".join([*parts, threshold_rule(comparison)]) + "\n"


def _block(title: str, lines: list[str], more: int) -> list[str]:
    """A section of Markdown, or nothing if it has no lines."""
    rest = [f"And {more:,} more."] if more else []
    return [f"### {title}", "\n".join(lines), *rest] if lines else []


def _code(text: str) -> str:
    """In a code span, links, tags and @mentions do nothing; nothing in the text can end it."""
    line = " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text).split())
    line = line if len(line) <= _MARKDOWN_CELL else line[: _MARKDOWN_CELL - 1] + "…"
    return line and f"`{line.replace('`', chr(39)).replace('|', '¦')}`"
