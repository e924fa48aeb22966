"""A kernel whose arguments are bound by name once, so that later launches can go by position."""

from collections.abc import Mapping, Sequence
from typing import Any


class Kernel:
    """It refuses arguments that are not exactly its source's, in name and in number.

    Each call gives the `leading` ones, in their order. The `fixed` are the same in every call.
    """

    def __init__(
        self,
        source: Any,
        grid: tuple[int, int, int],
        leading: Sequence[str],
        fixed: Mapping[str, object],
        **options: object,
    ) -> None:
        first, others = source.arg_names[: len(leading)], source.arg_names[len(leading) :]
        if first != list(leading):
            raise TypeError(f"{source.__name__} begins with {first}, not with {list(leading)}")
        if unmatched := sorted(set(others) ^ set(fixed)):
            raise TypeError(f"{source.__name__} and its caller do not both have {unmatched}")
        self._source, self._grid, self._options = source, grid, options
        self._fixed = tuple(fixed[name] for name in others)
        self.binary: Any = None  # stays so in Triton's interpreter

    def launch(self, *leading: object) -> None:
        self.binary = self._source[self._grid](*leading, *self._fixed, **self._options)

    def repeat(self, stream: int, *leading: object) -> None:
        """Goes past Triton's dispatch, which takes longer than a small decode does.

        Tensors are given as addresses. The binary's launcher refuses another number of arguments.
        """
        binary = self.binary
        handles = (binary.function, binary.packed_metadata, None, None, None)  # no launch hooks
        binary.run(*self._grid, stream, *handles, *leading, *self._fixed)
