"""`attncore compare`."""

from typing import TYPE_CHECKING, Annotated

import typer

from attncore.cli.common import ResultsOption, Texts, output, repeatable, say
from attncore.errors import InputError

if TYPE_CHECKING:
    from attncore.analysis.compare.comparison import Comparison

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
        Texts,
        repeatable("--as", "OLD_BACKEND=NEW_BACKEND", "Compare two differently named kernels."),
    ] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Also exit 1 if a result could not be compared.")
    ] = False,
    results: ResultsOption = None,
) -> None:
    """Compare two runs; exit 1 on a regression, an incomplete new run, or no times to compare."""
    from attncore.analysis.compare import comparison as engine
    from attncore.analysis.compare.gate import comparison_fails
    from attncore.report.text.comparison import to_markdown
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
    from attncore.analysis.compare.caveats import comparison_caveats
    from attncore.analysis.compare.gate import comparison_fails, comparison_gaps, strict_gaps
    from attncore.cli.tables import print_table
    from attncore.report.text import comparison as words
    from attncore.report.text.caveats import sentences
    from attncore.report.text.runs import run_heading

    say(f"Old: {run_heading(comparison.old)}\nNew: {run_heading(comparison.new)}")
    for verdict, count in comparison.counts.items():
        if every_row or verdict in words.NOTABLE:
            most = count if every_row else _ROWS_FOR_A_VERDICT
            title, headings, cells, more = words.verdict_section(comparison, verdict, most)
            say(f"\n{title}", f"bold {_STYLES.get(verdict, '')}")
            print_table(headings, cells, left=2)
            if more:
                say(f"--all lists {more:,} more.", "small")
    means, differences = words.backends_section(comparison), words.environment_section(comparison)
    for section, left in ((means, 1), (differences, 3)):
        if section.cells:
            output.print()
            print_table(section.headings, section.cells, left)
    if not comparison.differences:
        say(f"\n{words.SAME_ENVIRONMENT}")
    say(f"\n{words.threshold_rule(comparison)}", "small")
    for text in sentences(comparison_caveats(comparison)):
        say(text, "warn")
    say(f"{words.verdict_counts(comparison)}.")
    for text in sentences(comparison_gaps(comparison)):
        say(text, "bad")
    for text in sentences(strict_gaps(comparison) if strict else []):
        say(f"--strict: {text}", "bad")
    failed = comparison_fails(comparison, strict)
    say(f"{words.outcome(comparison, strict)}.", "bold red" if failed else "bold")
