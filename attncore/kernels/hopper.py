"""What the Gluon kernels for Hopper share: their blocks, and the rings that carry K and V.

A ring is its buffers, the barriers that say "loaded", and those that say "used".
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.ampere import async_copy
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from attncore.kernels.tile_table import HOPPER_BLOCKS

GROUP_ROWS = gl.constexpr(HOPPER_BLOCKS.rows)  # of one warp group
BLOCK_KEYS = gl.constexpr(HOPPER_BLOCKS.keys)
STAGES = gl.constexpr(3)
SWIZZLED = gl.constexpr(gl.NVMMASharedLayout(swizzle_byte_width=128, element_bitwidth=16, rank=2))
VECTORS = gl.constexpr(gl.BlockedLayout([1, 8], [4, 8], [4, 1], [1, 0]))  # 16 bytes at a time
# Triton 3.6 has only the second name of each, and 3.9 only the first.
sync_threads = getattr(gl, "barrier", None) or gl.thread_barrier
async_load = getattr(async_copy, "async_load", None) or async_copy.async_copy_global_to_shared
tma_load = getattr(tma, "async_load", None) or tma.async_copy_global_to_shared


@gluon.jit
def make_barriers(number: gl.constexpr, arrivals: gl.constexpr) -> gl.shared_memory_descriptor:
    barriers = gl.allocate_shared_memory(gl.int64, [number, 1], mbarrier.MBarrierLayout())
    for i in gl.static_range(number):
        mbarrier.init(barriers.index(i), count=arrivals)
    return barriers


@gluon.jit
def claim(ring: gl.tuple, block: gl.tensor) -> gl.tuple:
    """A free buffer for this block, and its barrier "loaded". The first round does not wait."""
    stage, phase = _place(ring, block)
    mbarrier.wait(ring[2].index(stage), phase ^ 1)
    return ring[0].index(stage), ring[1].index(stage)


@gluon.jit
def take(ring: gl.tuple, block: gl.tensor) -> gl.shared_memory_descriptor:
    stage, phase = _place(ring, block)
    mbarrier.wait(ring[1].index(stage), phase)
    return ring[0].index(stage)


@gluon.jit
def release(ring: gl.tuple, block: gl.tensor) -> None:
    mbarrier.arrive(ring[2].index(_place(ring, block)[0]))


@gluon.jit
def _place(ring: gl.tuple, block: gl.tensor) -> gl.tuple:
    """A block's buffer, and the phase of its barriers."""
    SIZE: gl.constexpr = ring[0].shape[0]
    return block % SIZE, block // SIZE & 1


@gluon.jit
def pack(weights: gl.tensor) -> gl.tensor:
    """Every other element holds two weights, and the rest are unused.

    Neither this nor `unpack` costs an instruction. If weights cross from step to step as 16-bit
    values, the compiler swaps each pair and swaps it back, which lengthens the loop by a seventh.
    """
    return gl.inline_asm_elementwise(
        "mov.b32 $0, $2; mov.b32 $1, 0;", "=r,=r,r", [weights], gl.int32, is_pure=True, pack=2
    )


@gluon.jit
def unpack(pairs: gl.tensor, q: gl.tensor, OUT: gl.constexpr) -> gl.tensor:
    """The weights in Q's dtype, as the left operand of a matmul with the layout `OUT`."""
    weights = gl.inline_asm_elementwise(
        "mov.b32 $0, $1;", "=r,r,r", [pairs], q.dtype, is_pure=True, pack=2
    )
    return gl.convert_layout(weights, gl.DotOperandLayout(0, OUT, 2))
