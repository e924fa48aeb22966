"""A run's known bugs in a terminal."""

import itertools

import pandas as pd

from attncore.cli.common import output, printable
from attncore.report.known_bugs import Answer, outcomes, summary

_STYLES = {Answer.SHOWED: "bold red", Answer.NOT_TRIED: "yellow", Answer.DID_NOT_SHOW: "green"}


def print_known_bugs(rows: pd.DataFrame) -> None:
    """Prints nothing for a run that tried for none."""
    if not (found := outcomes(rows)):
        return
    lines = [("", ""), (summary(found), "bold")]
    for bug, on_backends in itertools.groupby(found, lambda outcome: outcome.bug):
        lines += [("", ""), *((text, "") for text in (bug.about, bug.link) if text)]
        for outcome in on_backends:
            why = f" ({outcome.why})" if outcome.why else ""
            lines.append((f"  {outcome.backend}: {outcome.answer}{why}", _STYLES[outcome.answer]))
    for text, style in lines:
        output.print(printable(text), style=style, soft_wrap=True)
