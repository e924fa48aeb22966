"""A pretended vLLM, with a clock of its own. $PRETEND says how each backend behaves, as JSON.

A step takes a backend's `step_ms`, and reads one waiting prompt. With `drift`, each step is that
share slower than the last. A backend may instead `raise`, `die` or `hang` as it starts.
"""

import gzip
import json
import os
import subprocess
import sys
import time
from itertools import takewhile
from operator import eq
from pathlib import Path
from types import SimpleNamespace as Record

SamplingParams = dict
_now = [0.0]
time.perf_counter, _sleep = lambda: _now[0], time.sleep
time.sleep = lambda seconds: None


class EngineArgs:
    @staticmethod
    def add_cli_args(parser):
        for name in ("model", "load-format", "dtype", "tensor-parallel-size", "kv-cache-dtype"):
            parser.add_argument(f"--{name}")
        for name in ("", "_dir", "_with_stack", "_dump_cuda_time_total"):
            parser.add_argument(f"--profiler-config.{'torch_' if name else ''}profiler{name}")
        for name in ("flash_attn_version", "use_trtllm_attention"):
            parser.add_argument(f"--attention-config.{name}")
        parser.add_argument("--skip-tokenizer-init", action="store_true")
        parser.add_argument("--disable-log-stats", action="store_true")
        parser.add_argument("--attention-backend")
        return parser

    from_cli_args = staticmethod(vars)


class LLMEngine:
    @classmethod
    def from_engine_args(cls, arguments, context):
        return cls(arguments)

    def __init__(self, arguments):
        assert os.environ["VLLM_NO_USAGE_STATS"] == "1"
        assert Path(arguments["model"], "config.json").is_file()
        own = json.loads(os.environ["PRETEND"]).get(arguments["attention_backend"], {})
        print("a line of vLLM's log")
        if "raise" in own:
            raise ValueError(own["raise"])
        if "die" in own:
            print(own["die"], flush=True)
            os.abort()
        if "hang" in own:
            child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
            Path(own["hang"]).write_text(f"{os.getpid()} {child.pid}")
            _sleep(600)
        capacity = own.get("cache_tokens", 10**6) * (2 if arguments["kv_cache_dtype"] else 1)
        self.vllm_config = Record(
            model_config=Record(get_vocab_size=lambda: 100),
            cache_config=Record(kv_cache_size_tokens=capacity),
        )
        self._step_ms, self._drift = own.get("step_ms", 10), own.get("drift", 0)
        self._busy = own.get("busy_share", 1)
        self._traces = Path(arguments["profiler_config.torch_profiler_dir"])
        self._caches_prefixes = own.get("caches_prefixes", True)
        self._prompts, self._cached = {}, {}  # by their first tokens; by the requests' names
        self._waiting, self._running, self._events = [], [], []

    def add_request(self, name, prompt, sampling):
        self._waiting.append(name)
        tokens = prompt["prompt_token_ids"]
        earlier = self._prompts.setdefault(tuple(tokens[:8]), tokens)
        is_hit = self._caches_prefixes and earlier is not tokens
        self._cached[name] = sum(takewhile(bool, map(eq, earlier, tokens))) if is_hit else 0

    def abort_request(self, names):
        self._running = [name for name in self._running if name not in names]

    def step(self):
        self._running += self._waiting[:1]
        del self._waiting[:1]
        self._step_ms *= 1 + self._drift
        us, start = 1000 * self._step_ms, 1e6 * _now[0]
        for name, share in (("flash::FlashAttnFwdSm90", 0.4), ("reshape_and_cache_flash", 0.1)):
            self._events.append({"cat": "kernel", "name": name, "ts": start, "dur": share * us})
        self._events.append({"cat": "kernel", "name": "gemm", "ts": start, "dur": self._busy * us})
        _now[0] += self._step_ms / 1000
        token = [Record(token_ids=[1])]
        return [
            Record(
                request_id=name, finished=False, outputs=token, num_cached_tokens=self._cached[name]
            )
            for name in self._running
        ]

    def start_profile(self):
        self._events = []

    def stop_profile(self):
        trace = json.dumps({"traceEvents": self._events}).encode()
        (self._traces / "rank0.pt.trace.json.gz").write_bytes(gzip.compress(trace))
