"""This machine's GPUs, found without importing torch."""

import os
from dataclasses import dataclass

import pynvml

from attncore.backends.capabilities import CPU, arch_from


@dataclass(frozen=True)
class Card:
    name: str
    uuid: str
    capability: str
    memory_bytes: int
    driver: str

    @property
    def arch(self) -> int:
        return arch_from(self.capability)


def visible_cards() -> list[Card]:
    """Those that CUDA_VISIBLE_DEVICES does not hide."""
    try:
        pynvml.nvmlInit()
        handles = list(map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount())))
        cards = [
            Card(
                pynvml.nvmlDeviceGetName(handle),
                pynvml.nvmlDeviceGetUUID(handle),
                "{}.{}".format(*pynvml.nvmlDeviceGetCudaComputeCapability(handle)),
                _usable_bytes(handle),
                pynvml.nvmlSystemGetDriverVersion(),
            )
            for handle in handles
        ]
    except pynvml.NVMLError:
        return []
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return cards
    return [
        card
        for name in filter(None, map(str.strip, visible.split(",")))
        for index, card in enumerate(cards)
        if name == str(index) or card.uuid.startswith(name)
    ]


def _usable_bytes(handle: object) -> int:
    """Without what the driver keeps, as results record it. A server's batch follows from it."""
    memory = pynvml.nvmlDeviceGetMemoryInfo(handle, pynvml.nvmlMemory_v2)
    return int(memory.total - memory.reserved)


def local_arch() -> int:
    return next((card.arch for card in visible_cards()), CPU)
