"""`attncore advise`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from attncore.cli.common import (
    DeviceOption,
    RayOption,
    ResultsOption,
    output,
    repeatable,
    write_out,
)
from attncore.cli.run import carry_out
from attncore.errors import InputError

if TYPE_CHECKING:
    from attncore.advice.advise import Advice
    from attncore.advice.export import Data
    from attncore.advice.model import Model
    from attncore.advice.text import Table

Texts = list[str] | None


def advise(
    invocation: typer.Context,
    model: Annotated[
        str,
        typer.Argument(
            help="A preset such as llama-3.1-8b, a Hugging Face id or config, or a captured suite."
        ),
    ],
    engine: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="vllm, sglang, transformers or diffusers: what to set."),
    ] = None,
    traffic: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|FILE.csv",
            help="chat, long-context, speculative, or a table of prompt and output lengths.",
        ),
    ] = None,
    tensor_parallel: Annotated[
        int, typer.Option("--tp", "--tensor-parallel", metavar="N", help="GPUs that share heads.")
    ] = 1,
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
        int, typer.Option(metavar="N", help="Of the KV cache. Under MLA the default is 64.")
    ] = 16,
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
        Path | None, typer.Option(metavar="FILE.json", help="Also save the choices as JSON.")
    ] = None,
    measure: Annotated[
        bool, typer.Option("--measure", help="First measure what is missing, on this machine.")
    ] = False,
    device: DeviceOption = "auto",
    ray: RayOption = None,
    results: ResultsOption = None,
) -> None:
    """Show the fastest correct backends for a model, or what to set in an engine."""
    from attncore.advice import captured
    from attncore.advice.advise import answer
    from attncore.advice.export import to_data
    from attncore.advice.measured import advice_elsewhere, measured_presets
    from attncore.advice.presets import load_model
    from attncore.advice.question import ask
    from attncore.advice.steps import Usage, sizes, stage_names
    from attncore.advice.traffic import load_traffic
    from attncore.jobs.request import Request
    from attncore.store.runs import Store

    if out and out.suffix.lower() != ".json":
        raise InputError(f"--out {out}: the choices are saved as JSON, so it must end in .json")
    if card and measure:
        raise InputError("--measure advises for the card it measures on, so leave out --card")
    if not measure and (ray or device != "auto"):
        raise InputError("--device and --ray say where to --measure; --card picks stored results")
    subject = captured.read(model) if model.lower().endswith(".toml") else load_model(model)
    page_size_source = invocation.get_parameter_source("page_size")
    usage = Usage(
        tensor_parallel,
        dtype,
        None if page_size_source and page_size_source.name == "DEFAULT" else page_size,
        sizes("context", contexts or ()),
        sizes("batch", batches or ()),
        sizes("batch", decode_batches or ()),
        stage_names(stages or ()),
        kv_dtype,
        engine and engine.strip().lower(),
        load_traffic(traffic) if traffic else None,
    )
    store, question = Store(results), ask(subject, usage, backends or ())
    if measure:
        card = carry_out(Request(question.suite(), device=device, ray=ray), store).devices[0]
    runs = store.list().runs
    advice = answer(question, runs, card)
    elsewhere = advice_elsewhere(advice, runs)
    data = to_data(advice, "call" if eager else "device", elsewhere)
    presets = [] if elsewhere else measured_presets(advice, runs)
    _print(advice, data)
    _print_next_steps(advice, data, elsewhere, presets, measure)
    _print_snippets(advice, data, snippets)
    if out:
        write_out(out, json.dumps(data, indent=2).encode() + b"\n")
        output.print(f"\nSaved {out}", soft_wrap=True)


def _print(advice: "Advice", data: "Data") -> None:
    from attncore.advice import text
    from attncore.cli.tables import say

    say(text.about(advice), "bold")
    for note in data["notes"]:
        say(f"Note: {note}.", "yellow")
    if advice.results:
        say(text.source(advice, data["clock"]))
    if others := [card for card in advice.cards if card != advice.card]:
        say(f"--card chooses other results: {', '.join(others)}.", "dim")
    if not data["engine"]:
        _print_rows(advice, data)
    elif advice.results:
        for pick in data["recommendations"]:
            _print_settings(advice, pick)
    if traffic := data["traffic"]:
        say(f"\nTraffic: {traffic['name']}. {' '.join(traffic['assumptions'])}")
    output.print()
    for sentence in data["cautions"]:
        say(sentence, "yellow")


def _print_next_steps(
    advice: "Advice",
    data: "Data",
    elsewhere: list["Advice"],
    presets: list["Model"],
    just_measured: bool,
) -> None:
    from attncore.advice import text
    from attncore.cli.tables import say

    if gap := text.gap(advice):
        say(gap, "bold yellow")
    if pointers := text.pointers(elsewhere):
        say("For this model, these options have measurements:", "bold")
        for line in pointers:
            say(f"  {line}")
    if presets:
        say(text.other_models(presets))
    if hint := text.engine_hint(advice):
        say(hint)
    theirs = any(found.origin != "measured" for found in advice.results.values())
    if not just_measured and (theirs or gap or any(c["not_tried"] for c in data["choices"])):
        say("To measure these cases on this machine, add --measure.")


def _print_table(table: "Table", left: int) -> None:
    from attncore.cli.tables import print_table, say

    if table.rows:
        output.print()
        print_table(table.headings, table.cells, left)
    if table.key:
        say(table.key, "dim")


def _print_rows(advice: "Advice", data: "Data") -> None:
    from attncore.advice import text
    from attncore.cli.tables import say

    _print_table(text.rows_table(advice, data), left=2)
    if not advice.results:
        return
    for pick in data["recommendations"]:
        say(
            f"\nOne backend for {pick['purpose']}: {pick['backend'] or 'no recommendation'}", "bold"
        )
        say(f"  {pick['summary']}")
    if data["traffic"]:
        _print_table(text.steps_table(data["recommendations"][0]), left=1)


def _print_settings(advice: "Advice", pick: "Data") -> None:
    from attncore.advice import text
    from attncore.cli.tables import say

    say(f"\n{text.purpose(advice, pick)}: {pick['headline']}", "bold")
    if pick["setting"] and not pick["keep_default"]:
        say(f"\n    {pick['setting']}\n", "bold green")
    say(pick["summary"])
    _print_table(text.settings_table(advice, pick), left=2)
    for line in text.left_out(pick):
        say(line, "dim")
    if pick["steps"] > 1 and pick["measured_steps"]:
        _print_table(text.steps_table(pick), left=1)


def _print_snippets(advice: "Advice", data: "Data", every_one: bool) -> None:
    """With an engine, the setting is what to paste, so scripts are printed only when asked for."""
    from attncore.advice import text
    from attncore.cli.tables import say

    won = [choice for choice in data["choices"] if choice["backend"]]
    scripts = [choice for choice in won if choice["snippet"]]
    if not every_one and data["engine"]:
        return
    advised = next((pick["backend"] for pick in data["recommendations"] if pick["backend"]), None)
    of_advised = [choice for choice in scripts if choice["backend"] == advised]
    for choice in won if every_one else (of_advised or scripts or won)[-1:]:
        say(f"\n# {choice['backend']}: {text.place(choice)}", "bold")
        say((choice["snippet"] or f"# {text.NO_SNIPPET}").rstrip())
    if len(scripts) > 1 and not every_one:
        say("\n--snippets prints a script for every case.", "dim")
