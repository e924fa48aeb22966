"""A comparison in words and cells, which the terminal, the page and Markdown share."""

import re
import shlex
from collections.abc import Callable, Iterable, Sequence

import pandas as pd

from attncore.backends.series import Series
from attncore.report import units
from attncore.report.compare import DRIFT_FLOOR_US, TIMED, VERDICTS, Comparison
from attncore.report.gate import comparison_gaps, strict_gaps
from attncore.store.runs import Run

NOTABLE = ("newly failing", "slower", "faster", "fixed", "unclear", "missing", "still failing")
HEADINGS = ("case", "backend", "old", "new", "change", "noise", "remark")
_MARKDOWN_ROWS = 25  # for each verdict: a pull request's comment holds 65,536 characters
_MARKDOWN_CELL = 120


def percent(fraction: float, sign: str = "+") -> str:
    return f"{fraction:{sign}.1%}" if units.known(fraction) else ""


def run_name(run: Run) -> str:
    about = [run.label, ", ".join(run.devices), "" if run.finished else "unfinished"]
    return f"{run.id} ({', '.join(filter(None, about))})"


def headline(
    comparison: Comparison, strict: bool = False, quote: Callable[[str], str] = str
) -> str:
    """Between two cards, a slower result is no regression, and a faster one rules none out."""
    refused = strict and not comparison.regressions and strict_gaps(comparison)
    if refused:
        return "Failed under --strict"
    if comparison.across_cards and comparison.timed:
        return _between_cards(comparison, quote)
    if comparison.regressions:
        return units.count(comparison.regressions, "regression")
    if not comparison.timed:
        return "No times were compared"
    if comparison_gaps(comparison):
        return "Failed: the new run is incomplete"
    return f"No regression in {units.count(comparison.timed, 'timed result')}"


def card_name(run: Run) -> str:
    return " and ".join(run.devices).replace("NVIDIA ", "") or "an unknown card"


def _between_cards(comparison: Comparison, quote: Callable[[str], str]) -> str:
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
        said = f"{new} is {more} than {old} in {len(ratios[more]):,} of {results}{extent(more)}"
        said += f", and {fewer} in {len(ratios[fewer]) or 'none'}{extent(fewer)}"
    else:
        said = f"{new} is not clearly faster or slower than {old} in any of {results}"
    if failing := len(comparison.having("newly failing")):
        said += f"; {units.count(failing, 'result')} newly failing"
    return said


def tally(comparison: Comparison) -> str:
    return "; ".join(f"{n:,} {VERDICTS[verdict]}" for verdict, n in comparison.counts.items())


def rule(comparison: Comparison) -> str:
    drift = f"{comparison.drift_percent:g}%"
    drift += f" (at least {DRIFT_FLOOR_US} µs)" if comparison.drift_percent else ""
    return (
        f"A change in device time counts when it is over {comparison.threshold_percent:g}% and "
        f"over the noise: both medians' 95% intervals, and a drift between runs of {drift}."
    )


def cautions(comparison: Comparison) -> list[str]:
    """What a reader must know before believing the verdicts. None holds text from a file."""
    old, new, counts = comparison.old, comparison.new, comparison.counts
    timed = comparison.having(*TIMED)
    same_cards, said = not comparison.across_cards, []
    if not same_cards:
        said.append(
            "The runs are from different cards, so they cannot show whether the code regressed."
        )
    if "cpu" in old.device_types + new.device_types and len(timed):
        said.append(
            "CPU times drift far more than a GPU's, by half on a busy machine: "
            "allow for more drift."
        )
    if timed["status_changed"].any():
        said.append("Some results are approximate in only one of the runs, so their errors differ.")
    if ((timed["remark"] != "") & ~timed["status_changed"]).any():
        said.append(
            "Some results were timed by different methods, which alone can move a small kernel."
        )
    if "reused" in counts:
        said.append(
            "A reused result is one measurement in both runs. "
            "To measure it again, run with --force."
        )
    if new.started_at < old.started_at and same_cards:
        said.append("The new run looks older than the old one: check their order.")
    return said


def pairing(comparison: Comparison, quote: Callable[[str], str] = str) -> list[str]:
    """Which backends were compared under another name, and which with nothing."""
    said = [
        f"{quote(name)} is compared with the old run's {quote(former)}."
        for name, former in comparison.renames.items()
    ]
    old, new = comparison.only_old, comparison.only_new
    for names, other in ((old, "new"), (new, "old")):
        if names:
            listed = ", ".join(map(quote, names))
            said.append(f"Not compared, for lack of a counterpart in the {other} run: {listed}.")
    if old and new:
        was, now = ({Series.parse(name).base for name in names} for names in (old, new))
        if len(old) == len(new) == 1:
            names_of_pair = f"{old[0]}={new[0]}"
        elif len(was) == len(now) == 1 and was != now:  # one kernel, with several series
            names_of_pair = f"{was.pop()}={now.pop()}"
        else:
            names_of_pair = "OLD_BACKEND=NEW_BACKEND"
        option = quote(f"--as {shlex.quote(names_of_pair)}")
        said.append(f"If a kernel was renamed, pair its names with {option}")
    return said


def cells(results: pd.DataFrame) -> list[tuple[str, ...]]:
    """One tuple for each result, under HEADINGS."""
    return [
        (
            row["case"],
            row["backend"],
            units.duration(row["old_us"]),
            units.duration(row["new_us"]),
            percent(row["change"]),
            percent(row["noise"], sign="") and f"±{percent(row['noise'], sign='')}",
            row["remark"],
        )
        for row in results.to_dict("records")
    ]


def to_markdown(comparison: Comparison, strict: bool = False) -> str:
    old, new = (_code(run_name(run)) for run in (comparison.old, comparison.new))
    parts = [
        f"## attncore: {headline(comparison, strict, _code)}",
        f"{old} → {new}",
        f"{tally(comparison)}.",
    ]
    parts += [f"> {sentence}" for sentence in (*pairing(comparison, _code), *cautions(comparison))]
    parts += _listed("The new run is incomplete", comparison_gaps(comparison, _code))
    if strict:
        parts += _listed("Refused by --strict", strict_gaps(comparison, _code))
    for verdict in NOTABLE:
        if count := len(results := comparison.having(verdict)):
            rows = [
                (_code(case), _code(backend), *numbers, _code(remark))
                for case, backend, *numbers, remark in cells(results.head(_MARKDOWN_ROWS))
            ]
            parts += [f"### {VERDICTS[verdict].capitalize()} ({count:,})", _table(HEADINGS, rows)]
            if count > len(rows):
                parts.append(f"And {count - len(rows):,} more.")
    if means := comparison.by_backend():
        rows = [(_code(backend), percent(change), str(n)) for backend, change, n in means]
        parts += ["### By backend", _table(("backend", "geometric mean change", "cases"), rows)]
    changed = [(_code(d.what), _code(d.old), _code(d.new)) for d in comparison.differences]
    parts.append("### Environment")
    parts.append(_table(("what differs", "old", "new"), changed) if changed else "The same.")
    return "\n\n".join([*parts, rule(comparison)]) + "\n"


def _listed(title: str, sentences: list[str]) -> list[str]:
    """A section of Markdown, or nothing if there are no sentences."""
    if not sentences:
        return []
    parts = [f"### {title}", "\n".join(f"- {text}" for text in sentences[:_MARKDOWN_ROWS])]
    if len(sentences) > _MARKDOWN_ROWS:
        parts.append(f"And {len(sentences) - _MARKDOWN_ROWS:,} more.")
    return parts


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (headings, ["---"] * len(headings), *rows)
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _code(text: str) -> str:
    """In a code span, links, tags and @mentions are inert; nothing in the text can end it."""
    line = " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text).split())
    line = line if len(line) <= _MARKDOWN_CELL else line[: _MARKDOWN_CELL - 1] + "…"
    return line and f"`{line.replace('`', chr(39)).replace('|', '¦')}`"
