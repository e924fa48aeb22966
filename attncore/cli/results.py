"""Commands for saved runs."""

from pathlib import Path
from typing import Annotated

import typer

from attncore.cli.common import ResultsOption, errors, output, printable, write_out

_RUN_HELP = "A run's label, its id or the start of it, or a parquet file."
RunArgument = Annotated[str | None, typer.Argument(help=_RUN_HELP)]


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


def export(
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="Ends in .parquet, .csv, .json, .xlsx or .html.")
    ],
    run: Annotated[list[str] | None, typer.Argument(help=_RUN_HELP)] = None,
    results: ResultsOption = None,
) -> None:
    """Write one run or several to a file; with no RUN, the newest one."""
    from attncore.exchange.export import export_runs
    from attncore.store.runs import Store

    by_id = {found.id: found for found in map(Store(results).find, run or [""])}
    write_out(out, export_runs(list(by_id.values()), out.suffix.lower().removeprefix(".")))
    output.print(printable(f"Wrote {', '.join(by_id)} to {out}"), soft_wrap=True)


def import_(
    file: Annotated[Path, typer.Argument(help="An export, or a table of times from a script.")],
    backend: Annotated[
        str, typer.Option(metavar="NAME", help="What a script's table timed, if it does not say.")
    ] = "",
    device: Annotated[
        str, typer.Option(metavar="NAME", help="The card that it was timed on, likewise.")
    ] = "",
    results: ResultsOption = None,
) -> None:
    """Add results that were measured elsewhere to the results folder."""
    from attncore.cases.tables import read_limited
    from attncore.exchange.importing import import_results
    from attncore.store.runs import Store

    for run in import_results(Store(results), read_limited(file), file.name, backend, device):
        counts = ", ".join(f"{count:,} {status}" for status, count in run.statuses)
        output.print(printable(f"Imported {run.id}: {counts}"), soft_wrap=True)
