"""The registers, shared memory and occupancy of a call's longest kernel, from its trace."""

import json
import math
from typing import Any

from attncore.measure.trace import Activity
from attncore.result import Timing

_REGISTERS = "registers per thread"
_WARP = 32
_REGISTER_STEP = 8  # a thread gets a multiple of this many
_SCHEDULERS = 4  # on a multiprocessor; each has an equal share of its registers
_RESERVED_BYTES = 1024  # of shared memory, which the driver adds to each block's
_MOST_BLOCKS = 32


def note_resources(timing: Timing, piece: list[Activity], card: Any) -> None:
    """`card` is torch's record of the device's properties."""
    kernels = [activity for activity in piece if _REGISTERS in activity.metadata]
    if not kernels:
        return
    longest = max(kernels, key=lambda activity: activity.end_us - activity.start_us)
    launch = json.loads(f"{{{longest.metadata}}}")
    timing.registers, timing.shared_bytes = launch[_REGISTERS], launch["shared memory"]
    timing.occupancy = _occupancy(launch, card)


def _occupancy(launch: dict[str, Any], card: Any) -> float:
    """The share of the card's warps that it can keep resident.

    The profiler's own estimate is 0 for the large blocks of shared memory that attention uses.
    """
    warps = math.ceil(math.prod(launch["block"]) / _WARP)
    most_warps = card.max_threads_per_multi_processor // _WARP
    of_a_warp = _WARP * _REGISTER_STEP * max(math.ceil(launch[_REGISTERS] / _REGISTER_STEP), 1)
    blocks = min(
        _MOST_BLOCKS,
        most_warps // warps,
        card.regs_per_multiprocessor // _SCHEDULERS // of_a_warp * _SCHEDULERS // warps,
        card.shared_memory_per_multiprocessor // (launch["shared memory"] + _RESERVED_BYTES),
        math.prod(launch["grid"]) / card.multi_processor_count,
    )
    return float(blocks * warps / most_warps)
