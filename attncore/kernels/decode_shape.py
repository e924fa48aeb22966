"""How a decode is cut into programs. A rule, so that a first call compiles only what it runs."""

from dataclasses import dataclass

import triton

from attncore.kernels.arguments import Gpu

_MAX_SPLITS = 64


@dataclass(frozen=True)
class Shape:
    splits: int  # of each request's keys
    keys: int  # in one step
    warps: int
    stages: int  # 3 buffer one block and 5 two, since a block's pages are loaded before it
    rows: int  # query heads in one program


def choose_shape(streams: int, group: int, longest: int, dim: int, gpu: Gpu) -> Shape:
    """`streams` is requests × KV heads, and `longest` the most keys that one may have."""
    rows = min(max(triton.next_power_of_2(group), 16), 64 if dim <= 128 else 32)
    streams = max(streams * triton.cdiv(group, rows), 1)
    splits, keys, warps, stages = _for_head_size_128(streams, max(longest, 1), gpu.multiprocessors)
    # Other head sizes and smaller GPUs keep the programs, and fit the blocks to shared memory.
    while keys > 16 and 4 * dim * (keys * max(stages // 2, 1) + 2 * rows) > gpu.shared_bytes:
        keys, stages = keys // 2, max(stages, 3)
    if rows * dim > 16 * 128:
        warps = max(warps, 4)
    return Shape(splits, keys, warps, stages, rows)


def _for_head_size_128(streams: int, longest: int, processors: int) -> tuple[int, int, int, int]:
    """Splits, keys, warps and stages. A join costs about 2 µs, so short requests go without."""
    blocks, load = triton.cdiv(longest, 64), streams / processors
    if blocks == 1:
        return 1, 64, 4, 1
    if blocks == 2 and load <= 1:
        return 1, 128, 8, 1
    if load < 0.4 and blocks * load <= 2 and blocks <= _MAX_SPLITS:
        return blocks, 64, 4, 1  # every block at once
    if load <= 1 and blocks <= 4 + 32 * load**2:
        return 1, 64 if blocks <= 4 else 128, 4, 5  # one large program on each processor
    if load < 0.5:
        return min(int(2 / load), _MAX_SPLITS), 64 if blocks * load > 4 else 32, 2, 5
    if load < 3:
        return max(min(round(3 / load), blocks // 4), 1), 32, 2, 5
    return (1, 16, 1, 5) if blocks <= 8 else (1, 64, 2, 3 if load < 8 else 5)
