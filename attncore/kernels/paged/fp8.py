"""Exact arithmetic on an e4m3 cache, in fp16.

The cache is read as int16, since shared memory transposes 16-bit values at no cost and bytes at a
high one. A GPU without FP8 uses shifts and masks: moved one bit down, the exponent and fraction of
an e4m3 number are those of an fp16 number that is 256 times smaller.
"""

import triton
import triton.language as tl

_INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)
# Each takes the even or the odd bytes of two int16. An instruction with both as its results would
# make Triton 3.8 load V twice, once from unswizzled memory, and the kernel 1.7 times as slow.
_CONVERTED = """{{
    .reg .b32 sorted;
    .reg .b16 even, odd;
    prmt.b32 sorted, $1, 0, 0x3120;
    mov.b32 {{even, odd}}, sorted;
    cvt.rn.f16x2.e4m3x2 $0, {};
}}"""
_SHIFTED = """{{
    .reg .b32 signed, factor;
    prmt.b32 signed, $1, 0, {};
    shl.b32 signed, signed, 7;
    and.b32 signed, signed, 0xbf80bf80;
    mov.b32 factor, 0x5c005c00;
    mul.f16x2 $0, signed, factor;
}}"""
_WITH_FP8 = tl.constexpr((_CONVERTED.format("even"), _CONVERTED.format("odd")))
_WITHOUT_FP8 = tl.constexpr((_SHIFTED.format("0xa280"), _SHIFTED.format("0xb391")))


@triton.jit
def unpack(pairs: tl.tensor, HAS_FP8: tl.constexpr) -> tl.tuple:
    """The even channels and the odd ones, in fp16."""
    if _INTERPRETED:
        return _from_high_byte(pairs << 8), _from_high_byte(pairs)
    else:
        CODE: tl.constexpr = _WITH_FP8 if HAS_FP8 else _WITHOUT_FP8
        even = tl.inline_asm_elementwise(CODE[0], "=r,r", [pairs], tl.float16, True, 2)
        return even, tl.inline_asm_elementwise(CODE[1], "=r,r", [pairs], tl.float16, True, 2)


@triton.jit
def _from_high_byte(x: tl.tensor) -> tl.tensor:
    return (x & -0x8000 | x >> 1 & 0x3F80).to(tl.float16, bitcast=True) * 256


@triton.jit
def to_fp16(q: tl.tensor) -> tl.tuple:
    """Q in fp16, and the power of two by which each row was divided so that it fits."""
    largest = tl.maximum(tl.reduce(tl.abs(q.to(tl.float32)), 1, _larger), 1e-20)
    size = (largest.to(tl.int32, bitcast=True) & 0x7F800000).to(tl.float32, bitcast=True)
    return (q.to(tl.float32) * (1 / size)[:, None]).to(tl.float16), size


@triton.jit
def _larger(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.maximum(a, b)


@triton.jit
def split_channels(q: tl.tensor) -> tl.tuple:
    return tl.split(tl.reshape(q, [q.shape[0], q.shape[1] // 2, 2]))
