"""From Hopper on, each kernel of a step is launched while the one before it still runs."""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


@triton.jit
def begin(waits: tl.tensor, CHAINED: tl.constexpr, holds_next: tl.tensor = False) -> None:
    """A kernel `waits` if it reads what the one before it writes, or is its step's first.

    If it `holds_next`, the next kernel is launched only as this one's last programs end.
    """
    if CHAINED:
        if waits:
            gdc_wait()
        if not holds_next:
            gdc_launch_dependents()


@triton.jit
def end(CHAINED: tl.constexpr) -> None:
    """A kernel that waits for this one must not overtake the one before it."""
    if CHAINED and tl.program_id(0) == tl.num_programs(0) - 1:
        gdc_wait()
