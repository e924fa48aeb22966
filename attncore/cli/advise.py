"""`attncore advise`."""

import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from attncore.cli.common import (
    DeviceOption,
    RayOption,
    ResultsOption,
    errors,
    output,
    printable,
    repeatable,
    say,
    write_out,
)
from attncore.cli.run import carry_out
from attncore.errors import InputError

if TYPE_CHECKING:
    from attncore.advice.advice import Advice
    from attncore.report.text.advice_tables import Table

Texts = list[str] | None


def advise(
    model: Annotated[
        str,
        typer.Argument(
            help="A preset such as llama-3.1-8b, a Hugging Face id or config, or a captured suite."
        ),
    ],
    engine: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="vllm, sglang, transformers or diffusers. Default: plain pytorch."
        ),
    ] = None,
    traffic: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|FILE.csv",
            help="chat, long-context, speculative, or a table of prompt and output lengths.",
        ),
    ] = None,
    tensor_parallel: Annotated[
        int | None,
        typer.Option(
            "--tp",
            "--tensor-parallel",
            metavar="N",
            help="GPUs that share the heads. Default: a preset's usual number, else 1.",
        ),
    ] = None,
    dtype: Annotated[
        str | None, typer.Option(help="Default: fp16 if the config says so, else bf16.")
    ] = None,
    kv_dtype: Annotated[
        str | None,
        typer.Option(
            metavar="fp8|auto", help="Default: fp8 if the config says so, else as --dtype."
        ),
    ] = None,
    page_size: Annotated[
        int | None, typer.Option(metavar="N", help="Of the KV cache. Default: 16, or 64 under MLA.")
    ] = None,
    contexts: Annotated[Texts, repeatable("--context", "N", "Default: 512, 2k and 8k.")] = None,
    batches: Annotated[Texts, repeatable("--batch", "N", "For every stage. Default: 1.")] = None,
    decode_batches: Annotated[
        Texts, repeatable("--decode-batch", "N", "Default: as --batch, else 1 and 32.")
    ] = None,
    stages: Annotated[
        Texts, repeatable("--stage", "NAME", "training, prefill, decode or denoising.")
    ] = None,
    backends: Annotated[Texts, repeatable("--backend", "NAME", "Choose among these only.")] = None,
    card: Annotated[
        str | None, typer.Option(metavar="NAME", help="Whose results to use, such as H200.")
    ] = None,
    eager: Annotated[
        bool, typer.Option("--eager", help="Rank each case by eager call time, not device time.")
    ] = False,
    snippets: Annotated[
        bool, typer.Option("--snippets", help="Print a script for every case, not just one.")
    ] = False,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also save the advice, as .json or .html.")
    ] = None,
    measure: Annotated[
        bool, typer.Option("--measure", help="First measure what is missing, on this machine.")
    ] = False,
    verify: Annotated[
        bool, typer.Option("--verify", help="First try the best settings in a real vLLM.")
    ] = False,
    engine_python: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="The Python that has vLLM. Default: this one."),
    ] = None,
    device: DeviceOption = "auto",
    ray: RayOption = None,
    results: ResultsOption = None,
) -> None:
    """Show the fastest correct backends for a model, or what to set in an engine."""
    from attncore import api
    from attncore.advice.advice import answer
    from attncore.jobs.advice_run import advice_request, check_measuring_options
    from attncore.report.advice_html import advice_html
    from attncore.report.advice_json import advice_json
    from attncore.store.runs import Store

    formats = {".json": advice_json, ".html": advice_html}
    if out and out.suffix.lower() not in formats:
        raise InputError(f"--out {out}: it must end in .json or .html")
    check_measuring_options(measure, verify, engine_python, card, device, ray)
    advice = api.advise(
        model,
        engine=engine,
        traffic=traffic,
        tp=tensor_parallel,
        dtype=dtype,
        kv_dtype=kv_dtype,
        page_size=page_size,
        contexts=contexts or (),
        batches=batches or (),
        decode_batches=decode_batches or (),
        stages=stages or (),
        backends=backends or (),
        card=card,
        eager=eager,
        results=results,
    )
    if measure:  # here, where its progress can be shown
        run = carry_out(advice_request(advice.question, device, ray), Store(results))
        advice = answer(advice.question, Store(results), run.devices[0])
    if verify:
        advice = answer(advice.question, Store(results), _verify(advice, results, engine_python))
    _print(advice)
    _print_next_steps(advice, model, just_measured=measure or verify)
    _print_snippets(advice, snippets)
    if out:
        write_out(out, formats[out.suffix.lower()](advice).encode())
        output.print(f"\nSaved {out}", soft_wrap=True)


def _verify(advice: "Advice", results: Path | None, python: str | None) -> str:
    from attncore.store.runs import Store
    from attncore.trials.verify import Progress, verify

    def report(progress: Progress) -> None:
        line = f"Trial {progress.done + 1} of {progress.total}, {progress.activity}"
        if line not in shown:
            errors.print(printable(line), soft_wrap=True)
            shown.add(line)

    shown: set[str] = set()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return verify(advice.question, Store(results), python, report)
    except KeyboardInterrupt:
        errors.print("Stopped. Finished trials are saved; the same command runs the rest.")
        raise typer.Exit(130) from None


def _print(advice: "Advice") -> None:
    from attncore.report.text import advice as words
    from attncore.report.text import advice_tables, caveats
    from attncore.report.text import recommendation as verdict

    question = advice.question
    say(words.about(advice), "bold")
    for warning in caveats.warnings(advice.caveats):
        say(f"Note: {warning}", "yellow")
    if advice.origins:
        say(words.source(advice))
    if others := [card for card in advice.cards if card != advice.card]:
        say(f"--card chooses other results: {', '.join(others)}.", "dim")
    for each in advice.recommendations if advice.origins or question.blocked else ():
        say(f"\n{verdict.purpose(question, each)}: {verdict.headline(question, each)}", "bold")
        if each.setting:
            say(f"\n{each.setting}\n", "bold green")
        say(verdict.summary(advice, each))
        _print_tables(advice_tables.figures(question, each))
        for line in verdict.exclusions(question, each):
            say(line, "dim")
    _print_tables(advice_tables.trade_offs(advice))
    _print_tables(advice_tables.fastest_by_case(advice))
    if schedule := question.plan.schedule:
        say(f"\nTraffic: {schedule.traffic.name}. {' '.join(words.traffic(advice))}")
    output.print()
    for line in caveats.small_print(advice.caveats):
        say(line, "yellow")


def _print_tables(tables: list["Table"]) -> None:
    from attncore.cli.tables import print_table

    for table in tables:
        output.print()
        is_text = [name in ("timed as", "fastest correct") for name in table.headings]
        print_table(table.headings, table.cells, left=1 + sum(is_text))
        if table.key:
            say(table.key, "dim")


def _print_next_steps(advice: "Advice", model_argument: str, just_measured: bool) -> None:
    from attncore.advice.question import engines_for
    from attncore.jobs.cards import local_arch
    from attncore.report.text import advice as words
    from attncore.trials.verify import can_verify

    question = advice.question
    if gap := words.gap(advice):
        say(gap, "bold yellow")
    if commands := words.commands(advice, model_argument):
        say("These have an answer for this model:", "bold")
        say("\n".join(f"  {command}" for command in commands))
    if presets := words.other_models(advice):
        say(presets)
    if question.engine.takes_any_backend and not question.blocked:
        others = (n for n in engines_for(question.program or question.model) if n != "pytorch")
        say(f"For a setting to paste, add --engine {' or '.join(others)}.")
    if not just_measured and advice.could_be_improved and question.can_advise_on(local_arch()):
        say("To measure these cases on this machine, add --measure.")
    if not just_measured and can_verify(question):
        say("To try the best settings in a real vLLM here, add --verify.")


def _print_snippets(advice: "Advice", every_one: bool) -> None:
    """Where there is a setting to paste, scripts are printed only when asked for."""
    from attncore.report.snippets import NO_SNIPPET, snippet_for
    from attncore.report.text.advice_tables import choice_name

    if not (every_one or advice.question.engine.takes_any_backend):
        return
    won = [choice for choice in advice.choices if choice.backend]
    advised = [each.best.name for each in advice.recommendations if each.best][:1]
    of_advised = [choice for choice in won if choice.backend in advised]
    for choice in won if every_one else (of_advised or won)[-1:]:
        say(f"\n# {choice.backend}: {choice_name(choice, advice.question.diffusion)}", "bold")
        say((snippet_for(choice) or f"# {NO_SNIPPET}").rstrip())
    if len(won) > 1 and not every_one:
        say("\n--snippets prints a script for every case.", "dim")
