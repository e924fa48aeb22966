"""`attncore advise`."""

import signal
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from attncore.cli import common
from attncore.cli.common import DeviceOption, RayOption, ResultsOption, Texts, repeatable
from attncore.errors import InputError

if TYPE_CHECKING:
    from attncore.advice.question import Question
    from attncore.store.runs import Store


def advise(
    model: Annotated[
        list[str],
        typer.Argument(
            help="A preset such as llama-3.1-8b, a Hugging Face id or config, or a captured suite. "
            "Several are saved as one page."
        ),
    ],
    engine: Annotated[
        str | None,
        Option(metavar="NAME", help="vllm, sglang, transformers or diffusers. Default: pytorch."),
    ] = None,
    traffic: Annotated[
        str | None,
        Option(
            metavar="NAME|FILE",
            help="chat, long-context, speculative, agent, or a log of requests.",
        ),
    ] = None,
    tp: Annotated[
        int | None,
        Option(
            "--tp",
            "--tensor-parallel",
            metavar="N",
            help="GPUs that share the heads. Default: a preset's usual number, else 1.",
        ),
    ] = None,
    dtype: Annotated[
        str | None, Option(help="Default: fp16 if the config says so, else bf16.")
    ] = None,
    kv_dtype: Annotated[
        str | None,
        Option(metavar="fp8|auto", help="Default: fp8 if the config says so, else as --dtype."),
    ] = None,
    page_size: Annotated[
        int | None,
        Option(metavar="N", help="Of the KV cache. Default: 64, or 16 in PyTorch's table."),
    ] = None,
    contexts: Annotated[Texts, repeatable("--context", "N", "Default: 512, 2k and 8k.")] = None,
    batches: Annotated[Texts, repeatable("--batch", "N", "For every stage. Default: 1.")] = None,
    decode_batches: Annotated[
        Texts,
        repeatable("--decode-batch", "N", "Default: as --batch, else the traffic's, or 1 and 32."),
    ] = None,
    resolution: Annotated[
        str | None,
        Option(metavar="WxH", help="Of a diffusion model's image or clip, such as 832x480."),
    ] = None,
    frames: Annotated[
        int | None, Option(metavar="N", help="Of a video model's clip, such as 81.")
    ] = None,
    stages: Annotated[
        Texts, repeatable("--stage", "NAME", "training, prefill, decode or denoising.")
    ] = None,
    backends: Annotated[Texts, repeatable("--backend", "NAME", "Choose among these only.")] = None,
    card: Annotated[
        str | None, Option(metavar="NAME", help="Whose results to use, such as H200.")
    ] = None,
    eager: Annotated[
        bool, Option("--eager", help="Rank each case by eager call time, not device time.")
    ] = False,
    snippets: Annotated[
        bool, Option("--snippets", help="Print a script for every case, not just one.")
    ] = False,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Also save the advice, as .json or .html.")
    ] = None,
    measure: Annotated[
        bool, Option("--measure", help="First measure what is missing, on this machine.")
    ] = False,
    grid: Annotated[
        bool, Option("--grid", help="With --measure: time a grid, to estimate other traffic.")
    ] = False,
    verify: Annotated[
        bool, Option("--verify", help="First try the best settings in a real vLLM.")
    ] = False,
    engine_python: Annotated[
        str | None, Option(metavar="PATH", help="The Python that has vLLM. Default: this one.")
    ] = None,
    device: DeviceOption = "auto",
    ray: RayOption = None,
    results: ResultsOption = None,
) -> None:
    """Show the fastest correct backends for a model, or what to set in an engine."""
    from attncore import api
    from attncore.advice.advice import Advice, answer
    from attncore.cli import advice_output
    from attncore.cli.measuring import carry_out
    from attncore.jobs.advice_run import advice_request, check_measuring_options
    from attncore.report.advice_html import advice_html
    from attncore.report.advice_json import advice_json
    from attncore.report.board import board_html
    from attncore.store.runs import Store

    formats = {".json": advice_json, ".html": advice_html}
    if out and out.suffix.lower() not in formats:
        raise InputError(f"--out {out}: it must end in .json or .html")
    if out and model[1:] and out.suffix.lower() != ".html":
        raise InputError(f"--out {out}: for several models it must end in .html")
    check_measuring_options(measure, grid, verify, engine_python, card, device, ray)
    ask = partial(
        api.advise,
        engine=engine,
        traffic=traffic,
        tp=tp,
        dtype=dtype,
        kv_dtype=kv_dtype,
        page_size=page_size,
        contexts=contexts or (),
        batches=batches or (),
        decode_batches=decode_batches or (),
        resolution=resolution,
        frames=frames,
        stages=stages or (),
        backends=backends or (),
        card=card,
        eager=eager,
        results=results,
    )
    store = Store(results)
    answers: list[Advice] = []
    # Every model is read before any is measured, so that a mistake does not wait for a GPU.
    for name, advice in [(name, ask(name)) for name in model]:
        if measure:  # here, where its progress can be shown
            run = carry_out(advice_request(advice.question, device, ray, grid), store)
            advice = answer(advice.question, store, run.devices[0])
        if verify:
            advice = answer(advice.question, store, _verify(advice.question, store, engine_python))
        if answers:
            common.say("")
        advice_output.print_advice(advice)
        advice_output.print_next_steps(advice, name, traffic, just_measured=measure or verify)
        advice_output.print_snippets(advice, snippets)
        answers.append(advice)
    if out:
        content = board_html(answers) if answers[1:] else formats[out.suffix.lower()](answers[0])
        common.write_out(out, content.encode())
        common.say(f"\nSaved {out}")


def _verify(question: "Question", store: "Store", python: str | None) -> str:
    from attncore.trials.verify import verify

    @cache  # while it waits for the GPU, it says so again and again
    def report(done: int, total: int, activity: str) -> None:
        common.say_aside(f"Trial {done + 1} of {total}, {activity}")

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return verify(question, store, python, report)
    except KeyboardInterrupt:
        common.say_aside("Stopped. Finished trials are saved; the same command runs the rest.")
        raise typer.Exit(130) from None
