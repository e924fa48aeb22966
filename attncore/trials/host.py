"""What can be known before an engine starts: its version, and whether a model fits."""

import os
import shutil
import subprocess
from pathlib import Path

from attncore.backends.cards import Card
from attncore.errors import InputError
from attncore.models.weights import weight_bytes
from attncore.traffic.cache import USABLE_MEMORY
from attncore.traffic.usage import Deployment

_VERSION = "import importlib.metadata as m; print(m.version('vllm'))"


def find_python(given: str) -> str:
    """An interpreter, or an environment's folder. A link is kept, as it names the environment."""
    path = Path(given).expanduser()
    if not (found := shutil.which(path / "bin" / "python" if path.is_dir() else path)):
        raise InputError(f"--engine-python: {given} is neither a Python nor an environment")
    return os.path.abspath(found)


def vllm_version(python: str) -> str:
    done = subprocess.run([python, "-c", _VERSION], capture_output=True, text=True)
    if done.returncode:
        raise InputError(
            f"vLLM is not installed for {python}; name its environment with --engine-python"
        )
    return done.stdout.strip()


def take(cards: list[Card], count: int) -> list[Card]:
    if not cards:
        raise InputError("--verify: no NVIDIA GPU was found, and the engine needs one")
    if count > len(cards):
        raise InputError(f"--verify: it runs on {count} GPUs, and this machine has {len(cards)}")
    return cards[:count]


def require_fit(deployment: Deployment, cards: list[Card]) -> None:
    cards, name = take(cards, deployment.tensor_parallel), deployment.model.name
    needed = weight_bytes(deployment.model) / len(cards)
    if needed > (room := USABLE_MEMORY * min(card.memory_bytes for card in cards)):
        raise InputError(
            f"--verify: the weights of {name} take about {needed / 1e9:,.0f} GB on each GPU, and "
            f"{cards[0].name} has room for {room / 1e9:,.0f}; raise --tp"
        )
