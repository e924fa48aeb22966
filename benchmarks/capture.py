"""Is the advice for a captured model true? Prints the predicted and the measured saving.

    python benchmarks/capture.py [--train] [--all] [OPTIONS OF `attncore advise`]
    python benchmarks/capture.py --tokens 128 --layers 2 --all      # small enough for a CPU

A randomly initialised Mistral, with a sliding window and a padded batch, is captured and advised.
The recommended setting is then pasted into the same model. Nothing is downloaded.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from attncore.paths import child_environment

CAPTURED_STEPS, WARM_UP_STEPS, TIMED_STEPS = 3, 3, 10
FILLED = (1, 0.8, 0.6, 0.5, 0.4, 0.3, 0.25, 0.15)  # of each request's slots


def make_step(options: argparse.Namespace, setting: str = "") -> Callable[[], Any]:
    """One pass through a new model. `setting` reads like `attn_implementation="sdpa"`."""
    import torch
    from transformers import AutoModel, MistralConfig

    on_gpu = torch.cuda.is_available()
    config = MistralConfig(
        vocab_size=1024,
        hidden_size=2048 if on_gpu else 256,
        intermediate_size=5632 if on_gpu else 256,
        num_hidden_layers=options.layers,
        num_attention_heads=16,
        num_key_value_heads=4,
        head_dim=128,
        sliding_window=options.tokens // 4,
        use_cache=False,
    )
    torch.manual_seed(0)
    with torch.device("cuda" if on_gpu else "cpu"):
        dtype = torch.bfloat16 if on_gpu else torch.float32
        model = AutoModel.from_config(config, dtype=dtype, **tomllib.loads(setting))
        tokens = torch.randint(config.vocab_size, (len(FILLED), options.tokens))
        valid = torch.arange(options.tokens) < torch.tensor(FILLED)[:, None] * options.tokens
    model.train(options.train)

    def step() -> Any:
        with torch.set_grad_enabled(options.train):
            hidden = model(tokens, attention_mask=valid.long()).last_hidden_state[valid]
        if options.train:
            model.zero_grad()
            hidden.sum().backward()
        if on_gpu:
            torch.cuda.synchronize()
        return hidden.detach()

    return step


def median_ms(step: Callable[[], Any]) -> float:
    times = []
    for _ in range(WARM_UP_STEPS + TIMED_STEPS):
        began = time.perf_counter()
        step()
        times.append(time.perf_counter() - began)
    return 1e3 * statistics.median(times[WARM_UP_STEPS:])


def capture_and_advise(folder: Path, for_advise: list[str]) -> dict[str, Any]:
    """In other processes, so that this one is not on the GPU while kernels are timed."""
    calls, advice = folder / "calls.toml", folder / "advice.json"
    advise = ["advise", calls, "--engine", "transformers", "--measure", "--out", advice]
    for words in (
        ["capture", "--out", calls, __file__, "--as-program", *sys.argv[1:]],
        [*advise, "--results", folder / "results", *for_advise],
    ):
        command = [sys.executable, "-m", "attncore", *map(str, words)]
        subprocess.run(command, env=child_environment(), check=True)
    (recommendation,) = json.loads(advice.read_text())["recommendations"]
    return recommendation


def compare(options: argparse.Namespace, recommendation: dict[str, Any]) -> None:
    timed = {each["name"]: each for each in recommendation["settings"] if each["attention_us"]}
    if not (default := timed.pop(recommendation["default"], None)):
        sys.exit(f"There is no prediction: {recommendation['summary']}")
    step = make_step(options, default["setting"])
    before_ms, expected = median_ms(step), step().float()
    print(f"\nRecommended: {recommendation['setting']}")
    print(f"{default['setting']}, as captured: {before_ms:.2f} ms a step")
    for each in timed.values():  # the fastest first
        predicted_ms = (default["attention_us"] - each["attention_us"]) / 1e3 / CAPTURED_STEPS
        try:
            step = make_step(options, each["setting"])
            after_ms = median_ms(step)
        except Exception as error:  # such as a library that transformers does not find
            print(f"{each['setting']} did not run: {type(error).__name__}: {str(error)[:300]}")
            continue
        difference = (step().float() - expected).norm() / expected.norm()
        print(
            f"{each['setting']}: {after_ms:.2f} ms a step. Saving a step: predicted "
            f"{predicted_ms:.2f} ms, measured {before_ms - after_ms:.2f} ms. "
            f"The outputs differ by {difference:.2%}.",
            flush=True,
        )
        if not options.all:
            break


def main() -> None:
    # transformers would take kernels.py in this folder for Hugging Face's `kernels` package.
    sys.path[:] = [entry for entry in sys.path if entry != str(Path(__file__).resolve().parent)]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("--tokens", type=int, default=4096, help="the padded length")
    parser.add_argument("--layers", type=int, default=8)
    parser.add_argument("--train", action="store_true", help="add the backward pass")
    parser.add_argument("--all", action="store_true", help="run every setting that has a time")
    parser.add_argument("--as-program", action="store_true", help=argparse.SUPPRESS)
    options, for_advise = parser.parse_known_args()
    if options.as_program:
        step = make_step(options)
        for _ in range(CAPTURED_STEPS):
            step()
        return
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        advised = pool.submit(capture_and_advise, Path(folder), for_advise)
        from transformers import MistralModel  # noqa: F401  # this takes seconds, so it overlaps

        recommendation = advised.result()
    compare(options, recommendation)
    print(f"All this took {time.monotonic() - began:.0f} s.")


if __name__ == "__main__":
    main()
