"""What a field's declaration holds. The declarations themselves are on `Case`."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal

from attncore.cases.workloads import WORKLOADS

REQUIRED: Any = dataclasses.MISSING

Kind = Literal["text", "int", "real", "flag", "pair", "triple", "triples", "ints"]


@dataclasses.dataclass(frozen=True)
class Field:
    """Suites, tables of shapes, the Run form, labels and the parquet schema all read this."""

    default: Any  # part of every `case_id`, so it never changes
    parse: Callable[[Any], Any] | None  # None: attncore sets it, and a user cannot
    kind: Kind
    title: str
    workloads: tuple[str, ...] = tuple(WORKLOADS)
    # A field is a feature unless it says otherwise: when it is set, only the backends that
    # declare it may run the case. Sizes, and the values of the inputs, are not features.
    feature: bool = True
    in_id: bool = True  # or else it only describes what another field identifies
    blank_elsewhere: bool = False  # its column is empty in the workloads that lack it


def declare(default: Any, *facts: Any, **more: Any) -> Any:
    """A dataclass field that carries its `Field`. The arguments are those of `Field`."""
    return dataclasses.field(default=default, metadata={Field: Field(default, *facts, **more)})


def declare_size(*facts: Any, **more: Any) -> Any:
    """The same, for a field that is not a feature."""
    return declare(*facts, feature=False, **more)
