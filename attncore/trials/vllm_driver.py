"""Starts vLLM and serves traffic, as `python vllm_driver.py` in the engine's own environment.

It imports nothing of attncore, which may not be installed there. Its job comes as one line of JSON
on standard input, and it answers with a line for each event. docs/verify.md has the method.
"""

import gzip
import itertools
import json
import os
import random
import statistics
import sys
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

Emit = Callable[..., None]
Load = dict[str, Any]  # as `load.py` makes it
Arrivals = Sequence[tuple[int, int]]  # each prompt's tokens, and how many of them are cached

_TIMED_STEPS = 40
# The step that is traced is a request's third decode, since vLLM launches each one a step ahead.
# Prompts are that much shorter, so that it has the very lengths whose time advice predicts.
_TRACED_DECODE = 3
# Repeats differ by more than this share when the host's CPU is busy, and then more are taken.
_REPEATS, _MORE_REPEATS, _STEADY_SPREAD = 3, 5, 0.015
_SPARE_TOKENS = 512  # that a request may add to the cache while it is measured
_FEWEST_HITS = 0.99  # of a prefix's tokens, less a block or two, that the engine must find cached
_BLOCKS_TOKENS = 128


class Server:
    """Requests of random tokens, which run until they are taken out."""

    def __init__(self, arguments: list[str]) -> None:
        from vllm import EngineArgs, LLMEngine, SamplingParams
        from vllm.sampling_params import RequestOutputKind
        from vllm.usage.usage_lib import UsageContext
        from vllm.utils.argparse_utils import FlexibleArgumentParser

        parsed = EngineArgs.add_cli_args(FlexibleArgumentParser()).parse_args(arguments)
        # This context gives the defaults of `vllm serve`, such as its size of a prompt's chunks.
        context = UsageContext.OPENAI_API_SERVER
        self.engine = LLMEngine.from_engine_args(EngineArgs.from_cli_args(parsed), context)
        self._sampling = SamplingParams(
            temperature=0,
            max_tokens=None,
            ignore_eos=True,
            detokenize=False,
            output_kind=RequestOutputKind.DELTA,
        )
        self._random, self._ids = random.Random(0), map(str, itertools.count())
        self._vocabulary = range(self.engine.vllm_config.model_config.get_vocab_size())
        self.running: list[str] = []
        self._prefixes: dict[str, int] = {}  # the tokens that waiting requests should find cached

    def prompt(self, length: int) -> list[int]:
        return self._random.choices(self._vocabulary, k=length)

    def add(self, prompt: list[int], cached: int = 0) -> str:
        self.running.append(name := next(self._ids))
        if cached:
            self._prefixes[name] = cached
        self.engine.add_request(name, {"prompt_token_ids": prompt}, self._sampling)
        return name

    def remove(self, name: str) -> None:
        self.engine.abort_request([name])
        self.running.remove(name)

    def step(self) -> list[str]:
        """The requests that got a token."""
        outputs = self.engine.step()
        if any(output.finished for output in outputs):
            raise RuntimeError("a request reached the end of the model's context")
        answered = [output for output in outputs if output.outputs[0].token_ids]
        for output in answered if self._prefixes else ():
            found, meant = output.num_cached_tokens or 0, self._prefixes.pop(output.request_id, 0)
            if found < _FEWEST_HITS * meant - _BLOCKS_TOKENS:
                raise RuntimeError(f"it found {found:,} tokens cached, of a prefix of {meant:,}")
        return [output.request_id for output in answered]

    def restart(self, prompts: Sequence[list[int]]) -> None:
        """Leaves just these requests decoding. From the second time on, their keys are cached."""
        self.engine.abort_request(list(self.running))
        self.running.clear()
        waiting = set(map(self.add, prompts))
        while waiting:
            waiting.difference_update(self.step())


def successors(
    server: Server, residents: Sequence[list[int]], lengths: Arrivals
) -> Iterator[tuple[int, list[int], int]]:
    """For each arrival: the resident that leaves for it, its prompt, and its cached tokens.

    One with a cached prefix continues the conversation of the resident nearest in length, so no
    two running requests share any keys.
    """
    staying = list(range(len(residents)))
    for length, cached in lengths:
        distances = [abs(len(residents[place]) - length) for place in staying]
        place = staying.pop(distances.index(min(distances)) if cached else 0)
        prefix = residents[place][:cached]
        yield place, prefix + server.prompt(length - cached), len(prefix)


def serve(
    server: Server,
    residents: Sequence[list[int]],
    lengths: Arrivals,
    output_tokens: float,
    is_warm: bool = True,
) -> dict[str, float]:
    """Whenever the batch has made an average output, one request leaves and a new one comes.

    vLLM keeps a window's keys at the end of a prefix only once it has seen two prompts part there,
    so a prefix need not be found until the engine is warm.
    """
    arrivals = deque(successors(server, residents, lengths))
    server.restart(residents)
    resident_names = list(server.running)
    start, began_at = time.perf_counter(), time.monotonic()
    last_token = dict.fromkeys(server.running, start)
    arrived: dict[str, float] = {}  # of those that wait for their first token
    to_first, between = [], []
    made = 0
    while arrivals or arrived or made < len(lengths) * output_tokens:
        while arrivals and made >= (len(lengths) - len(arrivals)) * output_tokens:
            place, prompt, cached = arrivals.popleft()
            server.remove(resident_names[place])
            arrived[server.add(prompt, cached if is_warm else 0)] = time.perf_counter()
        names, now = server.step(), time.perf_counter()
        for name in names:
            if name in arrived:
                to_first.append(now - arrived.pop(name))
            else:
                between.append(now - last_token[name])
            last_token[name] = now
        made += len(names)
    return {
        "tokens_per_s": len(lengths) * output_tokens / (time.perf_counter() - start),
        "ttft_ms": 1000 * statistics.mean(to_first),
        "tpot_ms": 1000 * statistics.mean(between or [0]),
        "began_at": began_at,  # on a clock that other processes share
        "ended_at": time.monotonic(),
    }


def repeat_serving(
    server: Server, residents: Sequence[list[int]], lengths: Arrivals, load: Load, emit: Emit
) -> list[dict[str, float]]:
    repeats: list[dict[str, float]] = []
    total = _REPEATS
    while len(repeats) < total:
        emit(activity=f"serving {load['name']} traffic, {len(repeats) + 1} of {total}")
        repeats.append(serve(server, residents, lengths, load["output_tokens"]))
        rates = [repeat["tokens_per_s"] for repeat in repeats]
        if max(rates) > (1 + _STEADY_SPREAD) * min(rates):
            total = _REPEATS + _MORE_REPEATS
    return repeats


def decode_step_ms(server: Server, prompts: Sequence[list[int]]) -> float:
    server.restart(prompts)
    server.step()
    ends = [time.perf_counter() for _ in range(_TIMED_STEPS + 1) if server.step()]
    return 1000 * statistics.median(b - a for a, b in itertools.pairwise(ends))


def traced_kernels(server: Server, prompts: Sequence[list[int]], folder: Path) -> list[list[Any]]:
    """The GPU's kernels in one decode step, from vLLM's own profiler."""
    server.restart(prompts)
    server.step()
    time.sleep(0.2)  # vLLM has launched the next step already, and it must end before the trace
    server.engine.start_profile()
    server.step()
    server.engine.stop_profile()
    traces = sorted(folder.glob("*.json.gz"))  # one for each GPU
    events = json.loads(gzip.decompress(traces[0].read_bytes()))["traceEvents"]
    for trace in traces:
        trace.unlink()
    return [[e["name"], e["ts"], e["dur"]] for e in events if e.get("cat") == "kernel"]


def measure(server: Server, load: Load, traces: Path, emit: Emit) -> None:
    batches, lengths = load["batches"], load["arrivals"]
    longest = max(length - cached for length, cached in lengths)
    room = 0.95 * server.engine.vllm_config.cache_config.kv_cache_size_tokens - longest
    while len(batches[-1]) > 1 and sum(n + _SPARE_TOKENS for n in batches[-1]) > room:
        half, lengths = batches[-1][::2], lengths[::2]
        batches = [*(batch for batch in batches if len(batch) < len(half)), half]
    prompts = [[server.prompt(max(n - _TRACED_DECODE, 1)) for n in batch] for batch in batches]
    emit(activity=f"filling the cache and warming up for {load['name']} traffic")
    serve(server, prompts[-1], lengths, load["output_tokens"], is_warm=False)
    repeats = repeat_serving(server, prompts[-1], lengths, load, emit)
    emit(activity="timing decode steps")
    decodes: list[dict[str, Any]] = []
    for batch in reversed(prompts):  # the largest first, while its keys are still cached
        server.restart(batch)
        step_ms = decode_step_ms(server, batch)
        kernels = traced_kernels(server, batch, traces)
        decodes.insert(0, {"batch": len(batch), "step_ms": step_ms, "kernels": kernels})
    emit(served={"repeats": repeats, "decodes": decodes})


def main() -> None:
    events = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # vLLM logs to standard output

    def emit(**event: object) -> None:
        print(json.dumps(event), file=events, flush=True)

    job = json.loads(sys.stdin.readline())
    try:
        start = time.monotonic()
        server = Server(job["arguments"])
        capacity = server.engine.vllm_config.cache_config.kv_cache_size_tokens
        seconds = time.monotonic() - start
        emit(started={"start_s": seconds, "cache_tokens": capacity, "torch": version("torch")})
        for load in job["loads"]:
            measure(server, load, Path(job["traces"]), emit)
    except SystemExit:  # its parser has printed why
        emit(error="")
    except Exception as error:
        traceback.print_exc()
        emit(error=f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    main()
