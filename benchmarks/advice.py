"""Measures what the shipped advice rests on: presets at their usual tensor-parallel degree.

    python benchmarks/advice.py --dry-run          # counts the results, with no GPU and no torch
    python benchmarks/advice.py --results DIR      # one run for each part; a rerun resumes
    python benchmarks/advice.py --part serving --model qwen3-32b

Models with the same shapes on each GPU share their cases.
"""

import argparse
from collections.abc import Iterator

from attncore.advice.presets import PRESETS
from attncore.advice.question import Question, ask, backend_setting, needs_of, suite_of
from attncore.advice.steps import BASELINE, Usage
from attncore.advice.traffic import MIXES
from attncore.backends.choice import choose_backend
from attncore.cases.case import Case
from attncore.cases.describe import describe
from attncore.cases.suite import Suite
from attncore.cli.run import carry_out
from attncore.jobs.request import Request
from attncore.store.runs import Store

SERVED = (
    *("llama-3.1-8b", "llama-3.3-70b", "qwen3-8b", "qwen3-235b-a22b", "qwen3-30b-a3b"),
    *("mistral-7b-v0.3", "deepseek-v3", "gpt-oss-120b", "gemma-3-27b"),
)
MODELS = {
    "serving": SERVED,
    "fp8": ("llama-3.1-8b", "qwen3-235b-a22b"),
    "diffusers": ("flux", "wan2.1-1.3b", "wan2.2-14b"),
    "transformers": ("llama-3.1-8b", "bert-base"),
    "rows": SERVED,
}
USUAL_PARTS = ("serving", "diffusers", "fp8", "transformers")  # the most needed first
# Advice with no engine compares these on whole steps, where SGLang and FlashInfer split them.
ON_WHOLE_STEPS = ("vllm-flash", "flashinfer", "flash4", "sglang", "vllm-triton")
# flex compiles for seconds at each shape, and sage is approximate, so it would not be advised.
# PyTorch's two older kernels would take half a minute on a video. vllm-flash stands in for flash3.
LEFT_OUT = ("flex", "sage", "sdpa-efficient", "sdpa-flash", "flash3")


def questions(part: str, name: str) -> Iterator[Question]:
    model = PRESETS[name]
    degree = model.usual_tensor_parallel or 1
    if part in ("diffusers", "transformers"):
        yield ask(model, Usage(degree, engine=part))
    elif part == "rows":
        usage = Usage(degree, stages=("prefill", "decode"), contexts=(512, 2048, 8192, 32768))
        yield ask(model, usage, ON_WHOLE_STEPS)
    else:
        kv_dtype = "fp8" if part == "fp8" else None
        for traffic in [MIXES["chat"], MIXES["long-context"]] if kv_dtype else MIXES.values():
            for engine in ("vllm", "sglang"):
                yield ask(model, Usage(degree, kv_dtype=kv_dtype, engine=engine, traffic=traffic))


def suite(part: str, models: list[str], extra: list[str], generation: int) -> Suite:
    """Only the results that a GPU of this generation can give."""
    needs: dict[Case, dict[str, None]] = {}
    for question in (each for name in models for each in questions(part, name)):
        wanted = question.needs
        if question.engine:
            settings = question.engine_settings(generation)
            if question.engine.serves:
                settings += map(backend_setting, (*ON_WHOLE_STEPS, *extra))
            wanted = needs_of(settings, question.steps)
        for case, names in wanted.items():
            able = (name for name in names if not choose_backend(name).refusal(case, generation))
            needs.setdefault(case, {}).update({n: None for n in able if n not in LEFT_OUT})
    baseline = "vllm-flash" if part in ("serving", "fp8") else BASELINE
    return suite_of(
        f"advice-{part}", {c: list(names) for c, names in needs.items() if names}, baseline
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--part", action="append", choices=MODELS, help="default: all but rows")
    parser.add_argument("--model", action="append", choices=PRESETS, help="in place of the part's")
    parser.add_argument(
        "--also", action="append", default=[], help="a backend for a server's steps"
    )
    parser.add_argument("--generation", type=int, default=9, help="the GPU's; 9 is Hopper")
    parser.add_argument("--dry-run", action="store_true", help="count the results")
    parser.add_argument("--list", action="store_true", help="with --dry-run, list the cases")
    parser.add_argument("--results", help="the results folder")
    options = parser.parse_args()
    for part in options.part or USUAL_PARTS:
        planned = suite(part, options.model or MODELS[part], options.also, options.generation)
        backends = planned.own_backends()
        results = sum(map(len, backends.values()))
        print(f"{planned.name}: {len(backends)} cases, {results} results", flush=True)
        if not options.dry_run:
            run = carry_out(Request(planned), Store(options.results))
            print(f"{run.id}: {dict(run.statuses)}", flush=True)
        elif options.list:
            for case, names in backends.items():
                print(f"  {describe(case)}: {', '.join(map(str, names))}")


if __name__ == "__main__":
    main()
