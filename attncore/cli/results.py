"""Commands for saved runs."""

from typing import Annotated

import typer

from attncore.cli.common import ResultsOption, errors, output, printable

RunArgument = Annotated[
    str | None, typer.Argument(help="A run's id, the start of it, or a parquet file.")
]


def show(run: RunArgument = None, results: ResultsOption = None) -> None:
    """Print a run; with no RUN, the newest one and a list of the others."""
    from attncore.cli.tables import new_table, print_run
    from attncore.store.runs import Store

    store = Store(results)
    listing = store.list()
    for sentence in listing.skipped:
        errors.print(printable(f"skipped: {sentence}"), soft_wrap=True)
    print_run(store.find(run), every_row=True)
    if run is None and len(listing.runs) > 1:
        table = new_table("other runs", "label", "device", "results", left=3)
        for other in listing.runs[1:]:
            remarks = [other.label, "" if other.origin == "measured" else f"({other.origin})"]
            remarks.append("" if other.finished else "(unfinished)")
            cells = (other.id, " ".join(filter(None, remarks)), ", ".join(other.devices))
            table.add_row(*map(printable, cells), f"{other.rows:,}")
        output.print()
        output.print(table)
