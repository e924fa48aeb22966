"""Measures what the shipped advice rests on: presets at their usual tensor-parallel degree.

    python benchmarks/advice.py --dry-run          # counts the results, with no GPU and no torch
    python benchmarks/advice.py --compile          # fills the libraries' caches, on every core
    python benchmarks/advice.py --results DIR      # one run for each part; a rerun resumes
    python benchmarks/advice.py --part serving --model qwen3-32b
    python benchmarks/advice.py --part serving --engine sglang     # only what its settings run
    python benchmarks/advice.py --part grid --model llama-3.1-8b   # steps to estimate others from

Models with the same shapes on each GPU share their cases. flash-attn 4 keeps what it compiles only
if FLASH_ATTENTION_CUTE_DSL_CACHE_ENABLED=1 is set.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from attncore.advice.engines.pytorch import backend_setting
from attncore.advice.question import Question, ask, needs_of
from attncore.backends.cards import visible_cards
from attncore.backends.choice import choose_backend
from attncore.cases.case import Case
from attncore.cases.describe import describe
from attncore.cases.suite import Suite
from attncore.cli.measuring import carry_out
from attncore.jobs.advice_run import baseline_for, suite_of
from attncore.jobs.request import Request
from attncore.models.presets import PRESETS
from attncore.store.runs import Store
from attncore.traffic.grid import SUITE_NAME
from attncore.traffic.mixes import MIXES
from attncore.traffic.usage import Usage

SERVED = (
    *("llama-3.1-8b", "llama-3-8b", "qwen3-4b", "qwen3-8b", "mistral-7b-v0.3"),  # 32/8 heads
    *("llama-3.3-70b", "qwen2.5-72b"),  # 16/2 on each GPU
    *("qwen3-235b-a22b", "deepseek-v3", "gpt-oss-120b", "gemma-3-27b"),
)
GRIDS = (*SERVED, "qwen3.5-27b", "gemma-4-26b", "kimi-k2")
MODELS = {
    "serving": SERVED,
    "fp8": ("llama-3.1-8b",),
    "grid": GRIDS,
    "grid-fp8": GRIDS,
    "grid-speculative": GRIDS,
    "diffusers": ("flux", "wan2.1-1.3b", "wan2.1-14b", "wan2.2-14b"),
    "transformers": ("llama-3.1-8b",),
}
# A grid's steps are the same for any traffic, but for the queries of a decode.
TRAFFICS = {
    "serving": ("chat", "long-context", "speculative"),
    "fp8": ("chat", "long-context"),
    "grid": ("chat",),
    "grid-fp8": ("chat",),
    "grid-speculative": ("speculative",),
}
SERVERS = ("vllm", "sglang")
# Advice for plain PyTorch compares these on whole steps, where SGLang and FlashInfer split them.
ON_WHOLE_STEPS = ("vllm-flash", "flashinfer", "flash4", "sglang", "vllm-triton")
# flex compiles for seconds at each shape, and sage is approximate, so it would not be advised.
# PyTorch's two older kernels would take half a minute on a video.
LEFT_OUT = ("flex", "sage", "sdpa-efficient", "sdpa-flash")


def questions(part: str, name: str, engines: list[str]) -> Iterator[Question]:
    model = PRESETS[name]
    if part in ("diffusers", "transformers"):
        yield ask(model, part)
    else:
        kv_dtype, grid = "fp8" if part.endswith("fp8") else None, part.startswith("grid")
        for mix in TRAFFICS[part]:
            for engine in engines or SERVERS:
                usage = Usage(kv_dtype=kv_dtype, traffic=MIXES[mix], grid=grid)
                question = ask(model, engine, usage)
                cards = visible_cards()
                yield question.on_card(cards[0].name, cards[0].memory_bytes) if cards else question


def suite(part: str, models: list[str], engines: list[str], extra: list[str], arch: int) -> Suite:
    """Only the results that a GPU of this arch can give."""
    asked = [each for name in models for each in questions(part, name, engines)]
    pairs = []
    for question in asked:
        pairs += [(c, name) for c, names in question.needs_on(arch).items() for name in names]
        # PyTorch's steps are vLLM's.
        whole = (*(() if engines else ON_WHOLE_STEPS), *extra)
        for name in whole if question.engine.name == "vllm" else ():
            pairs += backend_setting(name).needs(question.plan.scenarios[0].steps)
    needs = needs_of(
        (case, name)
        for case, name in pairs
        if name not in LEFT_OUT and not choose_backend(name).refusal(case, arch)
    )
    baseline = baseline_for(asked[0], [arch])
    return suite_of(SUITE_NAME if part.startswith("grid") else f"advice-{part}", needs, baseline)


def backends_by_case(planned: Suite) -> dict[Case, list[str]]:
    return {
        case: list(dict.fromkeys(name for sweep in sweeps for name in sweep.backends or ()))
        for case, sweeps in planned.sweeps_by_case().items()
    }


def compile_in_parallel(
    parts: dict[str, list[str]], engines: list[str], extra: list[str], arch: int
) -> None:
    """Checks each shape on each library that compiles. It would disturb a timed run beside it."""
    libraries = ["flashinfer", "vllm-triton", "sglang", *extra]
    if os.environ.get("FLASH_ATTENTION_CUTE_DSL_CACHE_ENABLED") == "1":
        libraries += ["flash4", "version=4"]
    jobs = {}
    for part, name in ((part, name) for part, names in parts.items() for name in names):
        planned = backends_by_case(suite(part, [name], engines, extra, arch))
        for series in dict.fromkeys(each for names in planned.values() for each in names):
            if part != "diffusers" and set(libraries) & set(re.split("[:,]", series)):
                jobs[series, *planned] = ["--part", part, "--model", name, "--backend", series]

    def check(arguments: list[str]) -> None:
        command = [sys.executable, __file__, *arguments, f"--arch={arch}"]
        command += [f"--also={name}" for name in extra]
        command += [f"--engine={name}" for name in engines]
        start = time.monotonic()
        with tempfile.TemporaryDirectory() as folder:
            # Runs on one card take turns through a lock. These take no times, so each has its own.
            done = subprocess.run(
                [*command, "--check-only", "--results", folder],
                env=os.environ | {"ATTNCORE_LOCKS": folder},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
        last_line = done.stdout.strip().rpartition("\n")[2]
        print(f"{' '.join(arguments)}, {time.monotonic() - start:.0f} s: {last_line}", flush=True)

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(check, jobs.values()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--part", action="append", choices=MODELS, help="default: all but the grids"
    )
    parser.add_argument("--model", action="append", choices=PRESETS, help="in place of the part's")
    parser.add_argument(
        "--engine", action="append", default=[], choices=SERVERS, help="only this server's needs"
    )
    parser.add_argument(
        "--also", action="append", default=[], help="a backend for a server's steps"
    )
    parser.add_argument("--arch", type=int, default=9, help="the GPU's; 9 is Hopper")
    parser.add_argument("--dry-run", action="store_true", help="count the results")
    parser.add_argument("--list", action="store_true", help="with --dry-run, list the cases")
    parser.add_argument("--compile", action="store_true", help="only compile, in parallel")
    parser.add_argument("--check-only", action="store_true", help="take no times")
    parser.add_argument("--backend", action="append", default=[], help="run only these")
    parser.add_argument("--results", help="the results folder")
    options = parser.parse_args()
    chosen = options.part or [part for part in MODELS if not part.startswith("grid")]
    parts = {part: list(options.model or MODELS[part]) for part in chosen}
    if options.compile:
        compile_in_parallel(parts, options.engine, options.also, options.arch)
        return
    for part, models in parts.items():
        planned = suite(part, models, options.engine, options.also, options.arch)
        backends = backends_by_case(planned)
        results = sum(map(len, backends.values()))
        print(f"{planned.name}: {len(backends)} cases, {results} results", flush=True)
        if not options.dry_run:
            request = Request(planned, tuple(options.backend), check_only=options.check_only)
            run = carry_out(request, Store(options.results))
            print(f"{run.id}: {dict(run.statuses)}", flush=True)
        elif options.list:
            for case, names in backends.items():
                print(f"  {describe(case)}: {', '.join(map(str, names))}")


if __name__ == "__main__":
    main()
