"""What can be known before an engine starts: its version, and whether a model fits."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from attncore.errors import InputError
from attncore.jobs.cards import Card
from attncore.models.config.keys import Keys
from attncore.traffic.usage import Deployment

_USABLE_MEMORY = 0.9  # for weights; the cache and the activations need at least the rest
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
    needed = weight_bytes(deployment) / len(cards)
    if needed > (room := _USABLE_MEMORY * min(card.memory_bytes for card in cards)):
        raise InputError(
            f"--verify: the weights of {name} take about {needed / 1e9:,.0f} GB on each GPU, and "
            f"{cards[0].name} has room for {room / 1e9:,.0f}; raise --tp"
        )


def weight_bytes(deployment: Deployment) -> float:
    """Roughly, and seldom too many: only the layers that have attention are counted."""
    outer = Keys(json.loads(deployment.model.config or "{}"))
    keys = section if (section := outer.section("text_config")).given else outer

    def first(*names: str) -> int:
        return next((value for name in names if type(value := keys.raw(name)) is int), 0)

    hidden = first("hidden_size")
    experts = first("num_local_experts", "num_experts", "n_routed_experts") or 1
    feed_forward = 3 * experts * first("moe_intermediate_size", "intermediate_size")
    weights = hidden * sum(
        layer.count
        * (feed_forward + (0 if layer.latent else 2 * sum(layer.heads) * layer.head_dim))
        for layer in deployment.model.layers
    )
    quantization = json.dumps(outer.raw("quantization_config") or "").lower()
    if any(word in quantization for word in ("fp4", "awq", "gptq", '"num_bits": 4')):
        each = 0.5
    else:
        each = 1 if len(quantization) > 2 else 2
    return each * weights + 2 * hidden * first("vocab_size")
