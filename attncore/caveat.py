"""A limit on what a figure means. `report/text/caveats.toml` has the words for each kind."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any


class Severity(IntEnum):
    DETAIL = 1  # small print
    WARNING = 2  # it changes what the figures mean, so it stands beside them
    BLOCKING = 3  # it could change the choice, so nothing is advised


@dataclass(frozen=True)
class Caveat:
    kind: str
    severity: Severity
    facts: Mapping[str, Any] = field(default_factory=dict, hash=False)


def detail(kind: str, **facts: Any) -> Caveat:
    return Caveat(kind, Severity.DETAIL, facts)


def warning(kind: str, **facts: Any) -> Caveat:
    return Caveat(kind, Severity.WARNING, facts)


def blocking(kind: str, **facts: Any) -> Caveat:
    return Caveat(kind, Severity.BLOCKING, facts)
