"""`attncore compare`."""

from typing import TYPE_CHECKING, Annotated

import typer

from attncore.cli.common import ResultsOption, output
from attncore.errors import InputError

if TYPE_CHECKING:
    from attncore.report.compare import Comparison

_ROWS_FOR_A_VERDICT = 40
_STYLES = {"newly failing": "red", "slower": "red", "faster": "green", "fixed": "green"}


def compare(
    old: Annotated[
        str, typer.Argument(help="A run's label, its id or the start of it, or a parquet file.")
    ],
    new: Annotated[str, typer.Argument(help="The run to judge against it.")],
    threshold: Annotated[
        float | None,
        typer.Option(metavar="PERCENT", help="The least change that counts. Default: 5."),
    ] = None,
    drift: Annotated[
        float | None,
        typer.Option(metavar="PERCENT", help="How far times move between runs. Default: 4."),
    ] = None,
    markdown: Annotated[
        bool, typer.Option("--markdown", help="Print Markdown, for a pull request.")
    ] = False,
    every_row: Annotated[bool, typer.Option("--all", help="List every result.")] = False,
    pair: Annotated[
        list[str] | None,
        typer.Option(
            "--as",
            metavar="OLD_BACKEND=NEW_BACKEND",
            help="Compare two differently named kernels. Repeatable.",
        ),
    ] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Also exit 1 if a result could not be compared.")
    ] = False,
    results: ResultsOption = None,
) -> None:
    """Compare two runs; exit 1 on a regression, an incomplete new run, or no times to compare."""
    from attncore.report import compare as engine
    from attncore.report.compare_text import to_markdown
    from attncore.report.gate import comparison_fails
    from attncore.store.runs import Store

    if not (old and new):  # as from a shell variable that was never set
        raise InputError("a run's name is empty, which would be taken for the newest run")
    store = Store(results)
    given = {"threshold_percent": threshold, "drift_percent": drift}
    limits = {name: value for name, value in given.items() if value is not None}
    comparison = engine.compare(store.find(old), store.find(new), pair=pair or (), **limits)
    if markdown:
        typer.echo(to_markdown(comparison, strict), nl=False)
    else:
        _print(comparison, every_row, strict)
    if comparison_fails(comparison, strict):
        raise typer.Exit(1)


def _print(comparison: "Comparison", every_row: bool, strict: bool) -> None:
    from attncore.cli.tables import print_table, say
    from attncore.report import compare_text as text
    from attncore.report.compare import VERDICTS
    from attncore.report.gate import comparison_fails, comparison_gaps, strict_gaps

    say(f"Old: {text.run_name(comparison.old)}\nNew: {text.run_name(comparison.new)}")
    for verdict, count in comparison.counts.items():
        if every_row or verdict in text.NOTABLE:
            shown = comparison.having(verdict).head(count if every_row else _ROWS_FOR_A_VERDICT)
            title = f"\n{VERDICTS[verdict].capitalize()} ({count:,})"
            say(title, f"bold {_STYLES.get(verdict, '')}")
            print_table(text.HEADINGS, text.cells(shown), left=2)
            if count > len(shown):
                say(f"--all lists {count - len(shown):,} more.", "dim")
    if means := comparison.by_backend():
        rows = [(backend, text.percent(change), str(n)) for backend, change, n in means]
        output.print()
        print_table(("backend", "geometric mean change", "cases"), rows)
    output.print()
    if changed := [(d.what, d.old, d.new) for d in comparison.differences]:
        print_table(("what differs", "old", "new"), changed, left=3)
    else:
        say("The environments are the same.")
    say(f"\n{text.rule(comparison)}", "dim")
    for sentence in (*text.cautions(comparison), *text.pairing(comparison)):
        say(sentence, "yellow")
    say(f"{text.tally(comparison)}.")
    for gap in comparison_gaps(comparison):
        say(gap, "red")
    for gap in strict_gaps(comparison) if strict else []:
        say(f"--strict: {gap}", "red")
    failed = comparison_fails(comparison, strict)
    say(f"{text.headline(comparison, strict)}.", "bold red" if failed else "bold")
