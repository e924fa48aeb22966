"""How long `attncore advise` takes on a large log of made-up requests.

python benchmarks/logs.py [REQUESTS]
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path


def csv_lines(requests: int) -> Iterator[str]:
    yield "session,time,prompt,output,cached\n"
    for n in range(requests):
        prompt = random.randint(100, 100_000)
        yield f"s{n // 50},{n / 10},{prompt},{random.randint(1, 2000)},{prompt * 9 // 10}\n"


def json_lines(requests: int) -> Iterator[str]:
    for n in range(requests):
        prompt = random.randint(100, 8000)
        hashes = [0, *range(16 * n + 1, 16 * n + 1 + (prompt - 1) // 512)]
        lengths = {"input_length": prompt, "output_length": random.randint(1, 900)}
        yield json.dumps({"timestamp": n} | lengths | {"hash_ids": hashes}) + "\n"


def main(requests: int) -> None:
    random.seed(0)
    with tempfile.TemporaryDirectory() as folder:
        for name, lines in (("log.csv", csv_lines), ("log.jsonl", json_lines)):
            path = Path(folder) / name
            path.write_text("".join(lines(requests)))
            command = [sys.executable, "-m", "attncore", "advise", "llama-3.1-8b"]
            command += ["--engine", "vllm", "--traffic", str(path), "--results", folder]
            start = time.perf_counter()
            subprocess.run(command, check=True, capture_output=True)
            seconds, megabytes = time.perf_counter() - start, path.stat().st_size / 1e6
            print(f"{name}: {requests:,} requests, {megabytes:.0f} MB, {seconds:.1f} s")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
