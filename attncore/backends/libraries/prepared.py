"""A call that is ready to be timed, with what goes with it."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Prepared:
    call: Callable[..., Any]
    note: str = ""  # what a reader of the time should know
    settings: dict[str, Any] = field(default_factory=dict)  # what was chosen for this case
    context: Callable[[], AbstractContextManager[Any]] = nullcontext  # entered outside the clock
    replan: Callable[[], object] | None = None  # planning that a server repeats on every step
    precision: str | None = None  # "fp8" or "int8", if its arithmetic is approximate
    lse_base: float = math.e  # of the log-sum-exp, if the call returns `(out, lse)`

    def __call__(self) -> Any:
        with self.context():
            return self.call()
