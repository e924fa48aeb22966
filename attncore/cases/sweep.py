"""A sweep: the values that some fields take, and how its cases are to be run."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from attncore.cases.bugs import Bug
from attncore.cases.build import make_case
from attncore.cases.case import SUITE_FIELDS, Case
from attncore.cases.parsers import integer
from attncore.errors import InputError, located

_MAX_CALLS = 10**15


@dataclass(frozen=True)
class Sweep:
    fields: Mapping[str, Any]  # as a user writes them: a value, or a list of values
    backends: tuple[str, ...] | None = None  # in place of the suite's
    extra_backends: tuple[str, ...] = ()  # beside the suite's
    only_on: str | None = None  # a kind of device
    bug: Bug | None = None  # that its cases show on its `backends`
    calls: int | None = None  # how often a program made each of its cases

    @classmethod
    def from_data(cls, table: Mapping[str, Any]) -> "Sweep":
        """From a `[[sweep]]` table. Its fields are checked when its cases are built."""
        fields = dict(table)
        if "backends" in table and "extra_backends" in table:
            raise InputError("extra_backends: give either backends or extra_backends, not both")
        backends = take_names(fields, "backends") if "backends" in table else None
        extra_backends = take_names(fields, "extra_backends")
        only_on = fields.pop("only_on", None)
        if only_on not in (None, "cpu", "cuda"):
            raise InputError(f"only_on: must be 'cpu' or 'cuda', not {only_on!r}")
        about, link = take_text(fields, "bug").strip(), take_text(fields, "link").strip()
        bug = Bug(about, link, only_on) if about or link else None
        if bug and not backends:
            raise InputError('a sweep with a bug must name those that have it: backends = ["NAME"]')
        with located("calls"):
            calls = integer(fields.pop("calls"), high=_MAX_CALLS) if "calls" in table else None
        return cls(fields, backends, extra_backends, only_on, bug, calls)

    def to_data(self) -> dict[str, Any]:
        settings: dict[str, Any] = {"only_on": self.only_on, "calls": self.calls}
        settings["extra_backends"] = list(self.extra_backends)
        if self.bug:
            settings |= {"bug": self.bug.about, "link": self.bug.link}
        data = {**self.fields, **{key: value for key, value in settings.items() if value}}
        return data if self.backends is None else data | {"backends": list(self.backends)}

    def is_for(self, device_type: str | None) -> bool:
        """A known bug is for every device, so that its results say where it could not be tried."""
        return self.only_on is None or device_type in (None, self.only_on) or bool(self.bug)

    @property
    def size(self) -> int:
        """The number of its cases, without building any."""
        return math.prod(len(_axis(name, value)) for name, value in self.fields.items())

    def cases(self) -> Iterator[Case]:
        """Every combination of the fields' values."""
        axes = {name: _axis(name, value) for name, value in self.fields.items()}
        for name, values in axes.items():
            if not values:
                raise InputError(f"{name}: the list is empty")
        for combination in itertools.product(*axes.values()):
            yield make_case(dict(zip(axes, combination, strict=True)))


def as_list(value: object) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def take_text(table: dict[str, Any], key: str) -> str:
    """Removes a key, which may be absent, from a table of a suite file."""
    if not isinstance(text := table.pop(key, ""), str):
        raise InputError(f"{key}: must be text in quotes, not {text!r}")
    return text


def take_names(table: dict[str, Any], key: str) -> tuple[str, ...]:
    """The same for a key that holds one name or several."""
    names = as_list(table.pop(key, []))
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"{key}: must be a list of names, not {names!r}")
    return tuple(names)


def _axis(name: str, value: object) -> list[Any]:
    """The values that a field takes. A flat list is one value of a tuple-valued field."""
    values = as_list(value)
    kind = SUITE_FIELDS[name].kind if name in SUITE_FIELDS else ""
    if kind == "triples":  # such as [[1, 3, 3], [3, 3, 3]], or ["1x3x3", "3x3x3"]
        is_one_value = all(map(_is_one_triple, values))
    else:
        is_one_value = kind in ("pair", "triple", "ints") and all(map(_is_number, values))
    return [values] if values and is_one_value else values


def _is_one_triple(value: object) -> bool:
    if isinstance(value, str):
        return len(re.findall(r"\d+", value)) <= 3
    return all(map(_is_number, as_list(value)))


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) or (
        isinstance(value, str) and value.strip().lower().rstrip("km").isdigit()
    )
