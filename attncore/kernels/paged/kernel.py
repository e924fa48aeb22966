"""A kernel whose arguments are bound by name once, so that later launches can go by position."""

from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any


class Kernel:
    """Its source gets each argument that it names, and is refused if it names any other.

    Each call gives the values of `varying`, in that order. The `fixed` are the same in every call.
    """

    def __init__(
        self,
        source: Any,
        grid: tuple[int, int, int],
        varying: Sequence[str],
        fixed: Mapping[str, object],
        **options: object,
    ) -> None:
        names = [*fixed, *varying]
        if unmatched := [name for name in source.arg_names if names.count(name) != 1]:
            raise TypeError(f"{source.__name__} needs exactly one value for each of {unmatched}")
        self._source, self._grid, self._options = source, grid, options
        self._fixed = tuple(fixed.values())
        self._arguments = itemgetter(*map(names.index, source.arg_names))
        self.binary: Any = None  # stays so in Triton's interpreter

    def launch(self, *varying: object) -> None:
        arguments = self._arguments(self._fixed + varying)
        self.binary = self._source[self._grid](*arguments, **self._options)

    def repeat(self, stream: int, *varying: object) -> None:
        """Goes past Triton's dispatch, which takes longer than a small decode does.

        Tensors are given as addresses.
        """
        binary = self.binary
        handles = (binary.function, binary.packed_metadata, None, None, None)  # no launch hooks
        binary.run(*self._grid, stream, *handles, *self._arguments(self._fixed + varying))
