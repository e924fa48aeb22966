"""Commands for saved runs and verifications."""

from collections.abc import Container
from pathlib import Path
from typing import Annotated

import typer

from attncore.cli.common import ResultsOption, Texts, errors, repeatable, say, say_aside, write_out
from attncore.errors import InputError

_RUN_HELP = "A run's label, the id of a run or a verification or its start, or a parquet file."
RunArgument = Annotated[str | None, typer.Argument(help=_RUN_HELP)]


def show(run: RunArgument = None, results: ResultsOption = None) -> None:
    """Print a run or a verification; with no RUN, the newest run and a list of the others."""
    from attncore.cli.tables import print_run, print_runs, print_verification, print_verifications
    from attncore.store.run_file import Run
    from attncore.store.runs import Store
    from attncore.store.trials import find_saved, list_verifications

    store = Store(results)
    listing = store.list()
    verifications, unreadable = list_verifications(store)
    for sentence in (*listing.skipped, *unreadable):
        say_aside(f"skipped: {sentence}")
    newest_readable = not run and listing.runs  # the damaged ones were named just above
    shown = listing.runs[0] if newest_readable else find_saved(store, run or "")
    if isinstance(shown, Run):
        print_run(shown, every_row=True)
    else:
        print_verification(shown)
    if run is None and len(listing.runs) > 1:
        print_runs(listing.runs[1:])
    if run is None and verifications:
        print_verifications(verifications)


def export(
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="Ends in .parquet, .csv, .json, .xlsx or .html.")
    ],
    run: Annotated[list[str] | None, typer.Argument(help=_RUN_HELP)] = None,
    results: ResultsOption = None,
) -> None:
    """Write runs, or verifications, to a file; with no RUN, the newest run."""
    from rich.progress import Progress

    from attncore.exchange.export import export_runs, export_verifications
    from attncore.store.run_file import Run
    from attncore.store.runs import Store
    from attncore.store.trials import Verification, find_saved

    store = Store(results)
    by_id = {found.id: found for found in (find_saved(store, name) for name in run or [""])}
    if store.keeps_runs_at(out) or _is_stored_elsewhere(out, by_id):
        raise InputError(
            f"--out {out}: that would replace a stored run or verification, or be taken for one"
        )
    kind = out.suffix.lower().removeprefix(".")
    runs = [each for each in by_id.values() if isinstance(each, Run)]
    verifications = [each for each in by_id.values() if isinstance(each, Verification)]
    if runs and verifications:
        raise InputError("runs and verifications have different columns, so export them apart")
    if verifications:
        content = export_verifications(verifications, kind)
    else:
        with Progress(console=errors, transient=True, disable=not errors.is_terminal) as bar:
            task = bar.add_task("Exporting", total=1)
            content = export_runs(
                runs, kind, progress=lambda done: bar.update(task, completed=done), warn=say_aside
            )
    write_out(out, content)
    say(f"Wrote {', '.join(by_id)} to {out}")


def _is_stored_elsewhere(file: Path, exported: Container[str]) -> bool:
    """In any results folder a file is named after its id, as an earlier export seldom is."""
    from attncore.store.runs import Store, file_stem
    from attncore.store.trials import find_saved

    if not file.is_file():
        return False
    try:
        held = find_saved(Store(), str(file)).id
    except InputError:
        return False
    return file.stem == file_stem(held) and (held not in exported or file.parent.name == "trials")


def import_(
    file: Annotated[
        Path, typer.Argument(help="An export, or the table of a benchmark or a timing script.")
    ],
    backend: Annotated[
        str, typer.Option(metavar="NAME", help="What a script's table timed, if it does not say.")
    ] = "",
    device: Annotated[
        str, typer.Option(metavar="NAME", help="The card that it was timed on, likewise.")
    ] = "",
    fixed: Annotated[
        Texts, repeatable("--set", "FIELD=VALUE", "What the script held fixed, such as heads=32/8.")
    ] = None,
    columns: Annotated[
        Texts,
        repeatable(
            "--column",
            "HEADING=MEANING",
            "Reads a column as a field, a time such as fwd_ms, or a backend's as 'NAME (ms)'.",
        ),
    ] = None,
    ignore: Annotated[Texts, repeatable("--ignore", "HEADING", "Leaves a column out.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show how the rows are read; save nothing.")
    ] = False,
    results: ResultsOption = None,
) -> None:
    """Add results that were measured elsewhere to the results folder."""
    from attncore.exchange.foreign.hints import Hints, parse_columns, parse_fixed
    from attncore.exchange.importing import MAX_IMPORT_BYTES, add_results, count_new, read_results
    from attncore.report.text.runs import import_preview
    from attncore.store.runs import Store
    from attncore.tables.text import read_limited

    meanings = parse_columns(columns or (), ignore or ())
    hints = Hints(backend, device, meanings, parse_fixed(fixed or ()))
    reading = read_results(read_limited(file, MAX_IMPORT_BYTES), file.name, hints)
    lines = [*(f"Skipped {sentence}" for sentence in reading.skipped), *reading.remarks]
    if dry_run:
        lines[:0] = ["  ".join(row.values()) for row in reading.preview()]
        new = count_new(Store(results), reading.table)
        lines.append(f"Nothing was saved. {import_preview(new, len(reading.table))}")
    else:
        here = Store(results).list().runs
        for run in add_results(Store(results), reading.table):
            counts = ", ".join(f"{number:,} {status}" for status, number in run.statuses)
            known = f"{run.id} is here already, so nothing was added."
            lines.append(known if run in here else f"Imported {run.id}: {counts}")
    for line in lines:
        say(line)
