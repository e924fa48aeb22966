"""`attncore advise`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from attncore.cli.common import DeviceOption, RayOption, ResultsOption, output, write_out
from attncore.cli.run import carry_out, repeatable
from attncore.errors import InputError

if TYPE_CHECKING:
    from attncore.advice.advise import Advice
    from attncore.advice.export import Data

Texts = list[str] | None


def advise(
    model: Annotated[
        str, typer.Argument(help="A Hugging Face config.json, or a preset such as llama-3-8b.")
    ],
    tensor_parallel: Annotated[
        int, typer.Option("--tp", "--tensor-parallel", metavar="N", help="GPUs that share heads.")
    ] = 1,
    dtype: Annotated[
        str | None, typer.Option(help="Default: fp16 if the config says so, else bf16.")
    ] = None,
    page_size: Annotated[int, typer.Option(metavar="N", help="Of the KV cache.")] = 16,
    contexts: Annotated[Texts, repeatable("--context", "N", "Default: 512, 2k and 8k.")] = None,
    batches: Annotated[Texts, repeatable("--batch", "N", "For every stage. Default: 1.")] = None,
    decode_batches: Annotated[
        Texts, repeatable("--decode-batch", "N", "Default: as --batch, else 1 and 32.")
    ] = None,
    stages: Annotated[Texts, repeatable("--stage", "NAME", "training, prefill or decode.")] = None,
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
    """Show the fastest correct backends for a model, from measured results."""
    from attncore.advice import advise as engine
    from attncore.advice.export import to_data
    from attncore.advice.presets import load_model
    from attncore.advice.steps import Usage, derive_steps, sizes, suite_for
    from attncore.jobs.request import Request
    from attncore.store.runs import Store

    if out and out.suffix.lower() != ".json":
        raise InputError(f"--out {out}: the choices are saved as JSON, so it must end in .json")
    if card and measure:
        raise InputError("--measure advises for the card it measures on, so leave out --card")
    if not measure and (ray or device != "auto"):
        raise InputError("--device and --ray say where to --measure; --card picks stored results")
    store, found, allowed = Store(results), load_model(model), backends or ()
    usage = Usage(
        tensor_parallel,
        dtype,
        page_size,
        sizes("context", contexts or ()),
        sizes("batch", batches or ()),
        sizes("batch", decode_batches or ()),
        tuple(stage.strip().lower() for stage in stages or ()),
    )
    if measure:
        suite = suite_for(found, derive_steps(found, usage), allowed)
        card = carry_out(Request(suite, device=device, ray=ray), store).devices[0]
    advice = engine.advise(found, usage, store.list().runs, allowed, card)
    data = to_data(advice, "call" if eager else "device")
    _print(advice, data, snippets)
    if out:
        write_out(out, json.dumps(data, indent=2).encode() + b"\n")
        output.print(f"\nSaved {out}", soft_wrap=True)


def _print(advice: "Advice", data: "Data", every_snippet: bool) -> None:
    from attncore.advice import text
    from attncore.cli.tables import print_table, say

    say(text.about(advice), "bold")
    for note in data["notes"]:
        say(f"Note: {note}.", "yellow")
    if advice.results:
        say(text.source(advice, data["clock"]))
    if others := [card for card in advice.cards if card != advice.card]:
        say(f"--card chooses other results: {', '.join(others)}.", "dim")
    output.print()
    print_table(text.HEADINGS, map(text.cells, data["choices"]), left=2)
    if advice.results:
        say(text.KEY, "dim")
        for pick in data["recommendations"]:
            say(f"\nOne backend for {pick['purpose']}: {pick['backend'] or 'unknown'}", "bold")
            say(f"  {text.recommendation(pick)}")
    output.print()
    for sentence in text.cautions(advice, data):
        say(sentence, "yellow")
    if gap := text.gap(advice):
        say(gap, "bold yellow")
    examples = any(found.example for found in advice.results.values())
    if examples or any(choice["not_tried"] for choice in data["choices"]) or gap:
        say("To measure these cases on this machine, add --measure.")
    scripts = [choice for choice in data["choices"] if choice["snippet"]]
    for choice in scripts if every_snippet else scripts[-1:]:
        say(f"\n# {choice['backend']}: {text.place(choice)}", "bold")
        say(choice["snippet"].rstrip())
    if len(scripts) > 1 and not every_snippet:
        say("\n--snippets prints a script for every case.", "dim")
