"""What every kernel does to a row's running softmax once its keys end. Scores are to base 2."""

import triton
import triton.language as tl

NO_SCORE = tl.constexpr(-1e30)  # finite, so that a row with no keys makes no NaN
LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def add_sink(top: tl.tensor, total: tl.tensor, sink: tl.tensor, part: tl.tensor) -> tl.tuple:
    """The new highest score and sum, and the output's factor. Only the first part has the sink."""
    sink = tl.where(part == 0, sink.to(tl.float32) * LOG2_E, 2 * NO_SCORE)
    new_top = tl.maximum(top, sink)
    shrink = tl.exp2(top - new_top)
    return new_top, total * shrink + tl.exp2(sink - new_top), shrink


@triton.jit
def normalise(top: tl.tensor, total: tl.tensor) -> tl.tuple:
    """The output's factor, and the logarithm of the sum of weights."""
    total = tl.maximum(total, 1e-30)
    return 1 / total, top + tl.log2(total)


@triton.jit
def natural(log_sum: tl.tensor) -> tl.tensor:
    """The log-sum-exp as a caller gets it."""
    return tl.where(log_sum > NO_SCORE / 2, log_sum / LOG2_E, -float("inf"))
