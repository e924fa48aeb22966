"""Suites: sweeps of fields, the backends to try on them, and their TOML form."""

import tomllib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from attncore.cases.build import full_window
from attncore.cases.case import SUITE_FIELDS, Case
from attncore.cases.limits import MAX_CASES, MAX_SUITE_BYTES, RequestCounter
from attncore.cases.shapes import read_shapes
from attncore.cases.sweep import Sweep, as_list, take_names, take_text
from attncore.errors import InputError, located, unknown
from attncore.tables.reading import TABLE_SUFFIXES
from attncore.tables.text import check_size, decode_text, read_limited

_BUILT_IN = Path(__file__).with_name("suites")
_KEYS = ("name", "description", "backends", "baseline", "sweep")
_MAX_DEPTH = 8


@dataclass(frozen=True)
class Suite:
    name: str
    sweeps: tuple[Sweep, ...]
    backends: tuple[str, ...] = ()  # empty: all that are installed
    baseline: str | None = None
    description: str = ""

    @cached_property
    def expanded(self) -> list[tuple[Sweep, list[Case]]]:
        """Each sweep with its cases, which are built and checked here and nowhere else."""
        if (count := sum(sweep.size for sweep in self.sweeps)) > MAX_CASES:
            raise InputError(f"{self.name}: {count:,} cases are more than the limit, {MAX_CASES:,}")
        expanded, requests = [], RequestCounter()
        for number, sweep in enumerate(self.sweeps, 1):
            with located(f"{self.name}, sweep {number}"):
                expanded.append((sweep, [requests.add(case) for case in sweep.cases()]))
        return expanded

    def sweeps_by_case(self, device_type: str | None = None) -> dict[Case, list[Sweep]]:
        """The cases for this kind of device. A full window is also in its sparse cases' sweeps."""
        sweeps: dict[Case, list[Sweep]] = defaultdict(list)
        for sweep, cases in self.expanded:
            for case in cases if sweep.is_for(device_type) else ():
                sweeps[case].append(sweep)
        for sparse, full in full_windows(list(sweeps)).items():
            sweeps[full] += sweeps[sparse]
        return dict(sweeps)

    def cases(self, device_type: str | None = None) -> list[Case]:
        return list(self.sweeps_by_case(device_type))

    @property
    def own_backend_names(self) -> list[str]:
        return [name for sweep in self.sweeps for name in sweep.backends or ()]

    @property
    def uses_its_list(self) -> bool:
        """Whether some sweep runs on the suite's backends, and not on its own."""
        return any(sweep.backends is None for sweep in self.sweeps)

    def calls(self) -> dict[Case, int]:
        """How often a program made each case, from the sweeps that have `calls`."""
        counts: Counter[Case] = Counter()
        for sweep, cases in self.expanded:
            if sweep.calls:
                counts.update(dict.fromkeys(cases, sweep.calls))
        return dict(counts)

    def to_data(self) -> dict[str, Any]:
        sweeps = [sweep.to_data() for sweep in self.sweeps]
        values = (self.name, self.description, list(self.backends), self.baseline, sweeps)
        return {key: value for key, value in zip(_KEYS, values, strict=True) if value}

    def to_toml(self) -> str:
        return to_toml(self.to_data())


def to_toml(data: Mapping[str, Any]) -> str:
    import tomlkit

    return tomlkit.dumps(data)


def built_in_suites() -> list[str]:
    return sorted(path.stem for path in _BUILT_IN.glob("*.toml"))


def load_suite(source: str | Path) -> Suite:
    """A built-in suite by name, a TOML file, or a table of shapes."""
    path = _BUILT_IN / f"{source}.toml" if source in built_in_suites() else Path(source)
    if not path.suffix and not path.exists():
        raise unknown("suite", str(source), built_in_suites())
    return parse_suite(read_limited(path, MAX_SUITE_BYTES), path.name)


def parse_suite(content: bytes, filename: str) -> Suite:
    path = Path(filename)
    if path.suffix.lower() in TABLE_SUFFIXES:
        return Suite(path.stem, tuple(map(Sweep, read_shapes(content, filename))))
    return suite_from_data(parse_toml(content, filename))


def parse_toml(content: bytes, filename: str) -> dict[str, Any]:
    """A suite file's keys. The suite takes the file's name unless it has one."""
    check_size(len(content), MAX_SUITE_BYTES, filename)
    try:
        data = tomllib.loads(decode_text(content))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{filename} is not valid TOML: {error}") from None
    except (RecursionError, ValueError):
        raise InputError(f"{filename}: a list is nested too deeply, or a number too long") from None
    if _is_nested_deeper(data, _MAX_DEPTH):
        raise InputError(f"{filename}: a list or a dotted key is nested too deeply")
    return {"name": Path(filename).stem} | _lower_keys(data)


def suite_from_data(data: Mapping[str, Any]) -> Suite:
    for key in data:
        if key in SUITE_FIELDS or key == "calls":
            raise InputError(f"{key}: belongs under a [[sweep]] line")
        if key not in (*_KEYS, "capture"):  # only the advisor reads [capture]
            raise unknown("key", key, _KEYS)
    keys = dict(data)
    name, description = take_text(keys, "name"), take_text(keys, "description")
    baseline, backends = take_text(keys, "baseline"), take_names(keys, "backends")
    tables, sweeps = as_list(data.get("sweep", [])), []
    if not tables or not all(isinstance(table, dict) for table in tables):
        raise InputError("sweep: a suite needs at least one [[sweep]] table")
    for number, table in enumerate(tables, 1):
        with located(f"{name}, sweep {number}"):
            sweeps.append(Sweep.from_data(_lower_keys(table)))
    return Suite(name, tuple(sweeps), backends, baseline or None, description)


def full_windows(cases: Sequence[Case]) -> dict[Case, Case]:
    """The dense case that each sliding-tile case is compared with.

    Any window that covers the canvas is a full one, so one that is among the cases is preferred.
    """
    spelt = {full_window(case): case for case in cases if not case.sparse}
    needed = {case: full_window(case) for case in cases if case.sparse}
    return {case: spelt.get(full, full) for case, full in needed.items()}


def _is_nested_deeper(value: object, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    inner = value.values() if isinstance(value, dict) else value
    return not levels or any(_is_nested_deeper(item, levels - 1) for item in inner)


def _lower_keys(table: Mapping[str, Any]) -> dict[str, Any]:
    lowered = {str(key).lower(): value for key, value in table.items()}
    if len(lowered) < len(table):
        twice = next(key for key in lowered if [str(k).lower() for k in table].count(key) > 1)
        raise InputError(f"{twice}: given twice, in different letter case")
    return lowered
