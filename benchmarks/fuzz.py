"""How long the fuzzer takes to find and shrink each planted bug, from its start, on a CPU.

python benchmarks/fuzz.py [FUNCTION ...]
"""

import sys
import tempfile
import time
from pathlib import Path

from attncore.cases.describe import describe
from attncore.fuzz.session import Session, fuzz_request
from attncore.store.runs import Store

PLANTED = Path(__file__).parents[1] / "tests" / "fuzz" / "planted.py"
BUGS = (
    *("drops_the_tail", "drops_a_tail_of_one", "tail_in_causal_backward", "interleaves_groups"),
    *("raises_on_an_empty_request", "segfaults_on_a_tail", "hangs_on_a_tail"),
)
SEEDS = range(5)


def first_finding(function: str, seed: int, store: Store) -> str:
    def stop_when_shrunk(activity: str) -> None:
        if any(found.shrunk for search in session.searches.values() for found in search.findings):
            raise KeyboardInterrupt

    request = fuzz_request([], [f"{PLANTED}:{function}"], device="cpu", timeout_s=10)
    session, began = Session(request, {}, 120, seed, stop_when_shrunk), time.monotonic()
    session.run(store)
    cases = [describe(f.case) for search in session.searches.values() for f in search.findings]
    return f"{time.monotonic() - began:5.1f} s  {cases[0] if session.interrupted else 'not done'}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for function in sys.argv[1:] or BUGS:
            for seed in SEEDS:
                outcome = first_finding(function, seed, Store(folder))
                print(f"{function:27} seed {seed}  {outcome}", flush=True)
