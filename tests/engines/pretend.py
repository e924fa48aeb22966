"""Makes a process believe in a GPU, and answers the tests' requests in it.

It runs in the engines' environment, where nothing may reach a network.
"""

import functools
import importlib.machinery
import json
import socket
import sys
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock


@dataclass(frozen=True)
class Card:
    name: str
    capability: tuple[int, int]
    gib: int


CARDS = {
    8: Card("NVIDIA A100-SXM4-80GB", (8, 0), 80),
    9: Card("NVIDIA H200", (9, 0), 140),
    10: Card("NVIDIA B200", (10, 0), 179),
    12: Card("NVIDIA GeForce RTX 5090", (12, 0), 32),
}


class Absent:
    """An importer of stand-ins for compiled modules, which cannot be loaded without a driver."""

    def __init__(self, *names):
        self.prefixes = tuple(f"{name}." for name in names)

    def find_spec(self, name, path, target=None):
        if f"{name}.".startswith(self.prefixes):
            return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def create_module(self, spec):
        return MagicMock(__path__=[], __spec__=spec)

    def exec_module(self, module):
        pass


def refuse_network(*arguments, **options):
    raise RuntimeError("an engine tried to use the network")


def off_the_card(allocate):
    """Some backends allocate a workspace as soon as they are built."""

    @functools.wraps(allocate)
    def call(*sizes, device=None, **options):
        return allocate(*sizes, device="meta" if "cuda" in str(device) else device, **options)

    return call


def pretend_card(*compiled):
    """The card of the arch on the command line, as torch reports it."""
    import torch

    sys.meta_path.insert(0, Absent(*compiled))
    socket.socket.connect = socket.getaddrinfo = refuse_network
    card = CARDS[int(sys.argv[1])]
    major, minor = card.capability
    properties = SimpleNamespace(
        name=card.name,
        major=major,
        minor=minor,
        total_memory=card.gib * 2**30,
        multi_processor_count=132,
        is_integrated=False,
    )
    torch.cuda.get_device_properties = lambda *device: properties
    torch.cuda.get_device_capability = lambda *device: card.capability
    torch.cuda.get_device_name = lambda *device: card.name
    torch.cuda.device_count = lambda: 8
    torch.cuda.current_device = lambda: 0
    torch.empty, torch.zeros = off_the_card(torch.empty), off_the_card(torch.zeros)
    return card


def answer(resolve, refusals):
    """Replaces each request in the file with what the engine makes of it, or why it refuses."""
    file, answers = Path(sys.argv[2]), []
    for request in json.loads(file.read_text()):
        try:
            answers.append(resolve(**request))
        except refusals as error:
            answers.append({"refusal": str(error) or repr(error)})
    file.write_text(json.dumps(answers))
