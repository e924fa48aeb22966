"""A median with its 95% interval, from order statistics: no distribution is assumed."""

import math
import statistics
from collections.abc import Sequence
from functools import cache

MIN_SAMPLES = 6  # the fewest whose range holds the median with 95% confidence
TARGET = 0.01


def median_interval(samples: Sequence[float]) -> tuple[float, float, float]:
    """The median, and the low and high ends. Under six samples, the ends are their range."""
    ordered, outside = sorted(samples), _left_outside(len(samples))
    return statistics.median(ordered), ordered[outside], ordered[-1 - outside]


def converged(samples: Sequence[float]) -> bool:
    median, low, high = median_interval(samples)
    return len(samples) >= MIN_SAMPLES and max(high - median, median - low) <= TARGET * median


@cache
def _left_outside(count: int) -> int:
    """How many samples may lie beyond each end."""
    outside, ways = 0, 1
    while 40 * (ways + math.comb(count, outside + 1)) <= 2**count:
        outside += 1
        ways += math.comb(count, outside)
    return outside
