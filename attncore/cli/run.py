"""`attncore run`."""

from pathlib import Path
from typing import Annotated

import typer

from attncore.cli.common import (
    DeviceOption,
    MaskOption,
    RayOption,
    ResultsOption,
    ScoreModOption,
    Texts,
    repeatable,
)
from attncore.errors import InputError


def run(
    suite: Annotated[
        str, typer.Argument(help="A built-in suite's name, a TOML file, or a CSV/xlsx of shapes.")
    ],
    backends: Annotated[
        Texts, repeatable("--backend", "NAME", "Replaces the suite's list.")
    ] = None,
    kernels: Annotated[
        Texts,
        repeatable(
            "--kernel",
            "FILE.py:FUNCTION[:NAME=A,B]",
            "Adds your own kernel, once for each value of its options. "
            "An installed MODULE may stand for FILE.py.",
        ),
    ] = None,
    tensors: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Use your own Q, K and V.")
    ] = None,
    tensors_layout: Annotated[
        str | None,
        typer.Option(metavar="bshd|bhsd", help="Whether their tokens or their heads come first."),
    ] = None,
    mask: MaskOption = None,
    score_mod: ScoreModOption = None,
    only: Annotated[
        Texts, repeatable("--only", "FIELD=VALUE", "Keeps the cases that match.")
    ] = None,
    label: Annotated[str, typer.Option(help="A name for this run, such as v2.")] = "",
    check_only: Annotated[bool, typer.Option("--check-only", help="Check; do not time.")] = False,
    strict: Annotated[
        bool,
        typer.Option("--strict", help="Also exit 1 if a result that you asked for did not run."),
    ] = False,
    once: Annotated[
        bool, typer.Option("--once", help="One plain call in this process, for a debugger.")
    ] = False,
    device: DeviceOption = "auto",
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="For each result, imports aside.")
    ] = 300,
    force: Annotated[bool, typer.Option("--force", help="Measure cached cases again.")] = False,
    no_resume: Annotated[
        bool, typer.Option("--no-resume", help="Do not go on from an unfinished run.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the cases; measure nothing.")
    ] = False,
    ray: RayOption = None,
    results: ResultsOption = None,
) -> None:
    """Check and time a suite, and save the results."""
    from attncore.backends.user.functions import FunctionFiles
    from attncore.cases.suite import built_in_suites, load_suite
    from attncore.cli import measuring
    from attncore.jobs.launch import launch
    from attncore.jobs.request import Request
    from attncore.store.runs import Store

    request = Request(
        load_suite(suite),
        backends=tuple(backends or ()),
        kernels=tuple(kernels or ()),
        tensors=str(tensors.resolve()) if tensors else None,
        tensors_layout=tensors_layout,
        functions=FunctionFiles.find(mask, score_mod),
        only=tuple(only or ()),
        label=label,
        check_only=check_only or once,
        device=device,
        timeout_s=timeout,
        force=force,
        resume=False if no_resume or once else None,
        ray=ray,
    )
    store = Store(results)
    if once and ray:
        raise InputError("--once calls in this process, so it cannot go with --ray")
    if strict and (dry_run or once):
        raise InputError("--strict needs verdicts, which --dry-run and --once do not give")
    if dry_run or once:
        with launch(request, store) as (plan, _):
            pass
        return measuring.list_cases(plan) if dry_run else measuring.call_once_each(plan)
    saved = measuring.carry_out(request, store)
    measuring.print_saved(saved, store)
    measuring.judge(saved, request, strict, is_built_in=suite in built_in_suites())
