"""One start of vLLM, seen from outside: what it measured on each load, or why it did not."""

import hashlib
import re
import statistics
import tempfile
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

from attncore.files import write_atomically
from attncore.jobs.process import WorkerProcess
from attncore.measure.messages import without_colour
from attncore.paths import cache_dir
from attncore.result import Status
from attncore.trials.profile import attention_of, busy_us
from attncore.trials.utilization import Reading, busy_share

PATIENCE_S = 900  # between two events; a first start compiles for minutes
_ENVIRONMENT = {
    # It reports nothing, downloads no model, and listens on loopback alone.
    **dict.fromkeys(("VLLM_NO_USAGE_STATS", "DO_NOT_TRACK", "HF_HUB_OFFLINE"), "1"),
    "VLLM_HOST_IP": "127.0.0.1",
    **dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), "lo"),
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",  # so that the driver takes each step itself
    "VLLM_USE_FLASHINFER_SAMPLER": "0",  # it is slow to compile, and of no use when greedy
}
_OUT_OF_MEMORY = re.compile(r"out of memory|available (KV cache )?memory|free memory", re.I)
_REASON_LENGTH = 600

Facts = dict[str, Any]  # some of a trial's fields


def run_engine(
    python: str,
    config: str,
    flags: Sequence[str],
    loads: Sequence[Facts],
    log_path: Path,
    report: Callable[[str], None],
    readings: Sequence[Reading] = (),
) -> Generator[Facts, None, None]:
    """Gives the facts of each load in turn. The engine has ended when this has."""
    log_path.parent.mkdir(parents=True, exist_ok=True)
    # vLLM keeps what it compiles under the model's path, so a config always has the same one.
    folder = cache_dir() / "models" / hashlib.sha256(config.encode()).hexdigest()[:16]
    write_atomically(folder / "config.json", config.encode())
    with tempfile.TemporaryDirectory() as traces, log_path.open("ab") as log:
        arguments = [
            *("--model", str(folder), "--load-format", "dummy", "--skip-tokenizer-init"),
            "--disable-log-stats",  # a server gathers them in another process than the engine's
            *("--profiler-config.profiler=torch", f"--profiler-config.torch_profiler_dir={traces}"),
            "--profiler-config.torch_profiler_with_stack=false",
            "--profiler-config.torch_profiler_dump_cuda_time_total=false",
            *flags,
        ]
        process = WorkerProcess(python, log, "attncore.trials.launcher", _ENVIRONMENT)
        try:
            process.send({"arguments": arguments, "loads": loads, "traces": traces})
            yield from _follow(process, len(loads), log_path, report, readings)
        finally:
            process.stop()


def _follow(
    process: WorkerProcess,
    loads: int,
    log_path: Path,
    report: Callable[[str], None],
    readings: Sequence[Reading],
) -> Iterator[Facts]:
    started: Facts = {}
    activity, failure = "starting", None
    report(activity)
    while loads and not failure:
        try:
            event = process.receive(PATIENCE_S)
        except TimeoutError:
            failure = Status.TIMEOUT, f"it did not answer for {PATIENCE_S} s while {activity}"
            break
        if event is None:
            failure = Status.CRASHED, f"{process.cause_of_death()}: {_last_words(log_path)}"
        elif "error" in event:
            reason = " ".join(without_colour(event["error"]).split()) or _last_words(log_path)
            failure = Status.OOM if _OUT_OF_MEMORY.search(reason) else Status.CRASHED, reason
        elif "served" in event:
            loads -= 1
            yield started | _figures(**event["served"], readings=readings)
        elif "started" in event:
            started = event["started"]
        else:
            activity = event["activity"]
            report(activity)
    if failure:
        status, reason = failure
        yield from [started | {"status": status, "reason": reason[:_REASON_LENGTH]}] * loads


def _figures(repeats: list[Facts], decodes: list[Facts], readings: Sequence[Reading]) -> Facts:
    spans = [(repeat["began_at"], repeat["ended_at"]) for repeat in repeats]
    attention = [attention_of(decode["kernels"]) for decode in decodes]
    return {
        "status": Status.OK,
        "batch": decodes[-1]["batch"],
        "tokens_per_s_samples": [repeat["tokens_per_s"] for repeat in repeats],
        "ttft_ms": statistics.median(repeat["ttft_ms"] for repeat in repeats),
        "tpot_ms": statistics.median(repeat["tpot_ms"] for repeat in repeats),
        "busy_share": busy_share(readings, spans),
        "decode_batches": [decode["batch"] for decode in decodes],
        "decode_step_ms": [decode["step_ms"] for decode in decodes],
        "decode_attention_ms": [us / 1000 for us, _ in attention],
        "decode_busy_ms": [busy_us(decode["kernels"]) / 1000 for decode in decodes],
        "kernels": attention[-1][1],
    }


def _last_words(log_path: Path) -> str:
    lines = without_colour(log_path.read_text("utf-8", "replace")).strip().splitlines()
    return lines[-1] if lines else "it printed nothing"
