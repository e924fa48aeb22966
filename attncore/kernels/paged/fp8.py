"""Exact arithmetic on an e4m3 cache, in fp16.

Moved one bit down, the exponent and fraction of an e4m3 number are those of an fp16 number that is
256 times smaller. That takes only shifts and masks, so it also works on GPUs without FP8. The cache
is read as int16, since shared memory transposes 16-bit values at no cost and bytes at a high one.
"""

import triton
import triton.language as tl

FP8_FACTOR = tl.constexpr(256.0)
_INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)
# The same as the interpreter's branch below, on two values at a time.
_UNPACK = tl.constexpr("""{
    .reg .b32 low, moved;
    shl.b32 low, $2, 8;
    shl.b32 moved, $2, 7;
    and.b32 moved, moved, 0x3f803f80;
    shr.u32 $1, $2, 1;
    and.b32 $1, $1, 0x3f803f80;
    lop3.b32 $1, $2, 0x80008000, $1, 0xea;
    lop3.b32 $0, low, 0x80008000, moved, 0xea;
}""")


@triton.jit
def unpack(pairs: tl.tensor) -> tl.tuple:
    """The even channels and the odd ones, in fp16 and divided by `FP8_FACTOR`."""
    if _INTERPRETED:
        return _from_high_byte(pairs << 8), _from_high_byte(pairs)
    else:
        return tl.inline_asm_elementwise(
            _UNPACK, "=&r,=&r,r", [pairs], (tl.float16, tl.float16), True, 2
        )


@triton.jit
def _from_high_byte(x: tl.tensor) -> tl.tensor:
    return (x & -0x8000 | x >> 1 & 0x3F80).to(tl.float16, bitcast=True)


@triton.jit
def to_fp16(q: tl.tensor) -> tl.tuple:
    """Q in fp16, and the power of two by which each row was divided so that it fits."""
    largest = tl.maximum(tl.max(tl.abs(q.to(tl.float32)), 1), 1e-20)
    size = (largest.to(tl.int32, bitcast=True) & 0x7F800000).to(tl.float32, bitcast=True)
    return (q.to(tl.float32) * (1 / size)[:, None]).to(tl.float16), size


@triton.jit
def split_channels(q: tl.tensor) -> tl.tuple:
    return tl.split(tl.reshape(q, [q.shape[0], q.shape[1] // 2, 2]))
