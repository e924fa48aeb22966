"""A kernel's registers, shared memory and occupancy."""

import json
from types import SimpleNamespace

import pytest

from attncore.measure.resources import note_resources
from attncore.measure.trace import Activity
from attncore.result import Timing

HOPPER = SimpleNamespace(
    multi_processor_count=132,
    max_threads_per_multi_processor=2048,
    regs_per_multiprocessor=65_536,
    shared_memory_per_multiprocessor=233_472,
)


def kernel(us, registers, shared, threads, blocks):
    launch = {"registers per thread": registers, "shared memory": shared}
    launch |= {"grid": [blocks, 1, 1], "block": [threads, 1, 1]}
    return Activity("kernel", 0, us, 1, json.dumps(launch)[1:-1])


@pytest.mark.parametrize(
    ("registers", "shared", "threads", "blocks", "warps"),
    [
        (32, 0, 256, 10_000, 64),  # nothing holds it back
        (168, 232_448, 384, 132, 12),  # one block fills the shared memory
        (130, 0, 128, 10_000, 12),  # 136 registers leave each scheduler three warps
        (32, 0, 256, 66, 4),  # half of the multiprocessors get a block
    ],
)
def test_they_are_those_of_the_longest_kernel(registers, shared, threads, blocks, warps):
    copy, timing = Activity("Memcpy DtoD", 0, 99, 1, '"bytes": 4'), Timing()
    piece = [copy, kernel(2, 16, 0, 32, 1), kernel(9, registers, shared, threads, blocks)]
    note_resources(timing, piece, HOPPER)
    found = (timing.registers, timing.shared_bytes, timing.occupancy)
    assert found == (registers, shared, warps / 64)


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda:0"], indirect=True)
def test_a_timed_row_has_them(measure):
    (row,) = measure("sdpa-flash", seq_len=4096, timed=True)
    assert 32 <= row["registers"] <= 255 and row["shared_bytes"] > 1024
    assert 0 < row["occupancy"] <= 1
