"""Gluon is experimental, so a new release can break a kernel in any way. A plain one then runs."""

import warnings
from collections.abc import Callable
from typing import TypeVar

import torch
import triton

T = TypeVar("T")

_failed: set[str] = set()


def try_gluon(function: str, launch: Callable[[], T]) -> T | None:
    """Returns None if the Gluon kernel of this public function fails, now or before."""
    if function in _failed:
        return None
    try:
        return launch()
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        _failed.add(function)
        last_line = str(error).strip().rpartition("\n")[2]
        warnings.warn(
            f"{function}'s Gluon kernel failed with Triton {triton.__version__} "
            f"({type(error).__name__}: {last_line}), so the slower plain kernel runs.",
            RuntimeWarning,
            stacklevel=3,
        )
        return None
