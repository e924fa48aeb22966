"""Suites: sweeps of fields, the backends to try on them, and their TOML form."""

import itertools
import math
import re
import tomllib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from attncore.cases.bugs import Bug, bug_of
from attncore.cases.build import full_window, make_case
from attncore.cases.case import SUITE_FIELDS, Case, parse_field
from attncore.cases.limits import MAX_CASES, MAX_SUITE_BYTES, RequestCounter
from attncore.cases.parsers import integer
from attncore.cases.shapes import read_shapes
from attncore.errors import InputError, unknown
from attncore.tables.reading import TABLE_SUFFIXES
from attncore.tables.text import check_size, decode_text, read_limited

_BUILT_IN = Path(__file__).with_name("suites")
_KEYS = ("name", "description", "backends", "baseline", "sweep")
_SWEEP_SETTINGS = ("only_on", "extra_backends", "backends", "bug", "link", "calls")
_MAX_CALLS = 10**15
_MAX_DEPTH = 8

# A case leaves these fields empty at their defaults, which `--only` may still spell out.
_AS_USED = {"head_dim_v": "dim_v"}

Sweep = dict[str, Any]


@dataclass(frozen=True)
class Suite:
    name: str
    sweeps: tuple[Sweep, ...]
    backends: tuple[str, ...] = ()  # empty: all that are installed
    baseline: str | None = None
    description: str = ""

    def cases(self, device_type: str | None = None) -> list[Case]:
        """The product of every sweep meant for this kind of device, without duplicates."""
        count = sum(math.prod(map(len, _axes(sweep).values())) for sweep in self.sweeps)
        if count > MAX_CASES:
            raise InputError(f"{self.name}: {count:,} cases are more than the limit, {MAX_CASES:,}")
        cases: dict[Case, None] = {}
        requests = RequestCounter()
        for number, sweep in enumerate(self.sweeps, 1):
            try:
                _check_settings(sweep)
                if _meant_for(sweep, device_type):
                    cases.update(dict.fromkeys(map(requests.add, _expand(sweep))))
            except InputError as error:
                raise InputError(f"{self.name}, sweep {number}: {error}") from None
        return with_full_windows(list(cases))

    def extra_backends(self) -> dict[Case, tuple[str, ...]]:
        """Backends that single sweeps add to the suite's list."""
        return {
            case: tuple(map(str, _as_list(sweep["extra_backends"])))
            for sweep in self.sweeps
            if "extra_backends" in sweep
            for case in with_full_windows(list(_expand(sweep)))
        }

    @property
    def extra_backend_names(self) -> list[str]:
        added = (_as_list(sweep.get("extra_backends", [])) for sweep in self.sweeps)
        return [str(name) for names in added for name in names]

    def own_backends(self, device_type: str | None = None) -> dict[Case, list[str | None]]:
        """The backends of the cases whose sweeps name their own, in place of the suite's.

        None stands for the suite's, which a case keeps if another sweep has it too.
        """
        own: dict[Case, list[str | None]] = {}
        if any("backends" in sweep for sweep in self.sweeps):
            for sweep in self.sweeps:
                if _meant_for(sweep, device_type):
                    for case in with_full_windows(list(_expand(sweep))):
                        own.setdefault(case, []).extend(_as_list(sweep.get("backends", [None])))
        return own

    @property
    def own_backend_names(self) -> list[str]:
        return [name for sweep in self.sweeps for name in _as_list(sweep.get("backends", []))]

    @property
    def uses_its_list(self) -> bool:
        """Whether some sweep runs on the suite's backends, and not on its own."""
        return any("backends" not in sweep for sweep in self.sweeps)

    def bugs(self) -> list[tuple[Case, str, Bug]]:
        """Each known bug, with a case and a backend that it shows on."""
        return [
            (case, name, bug)
            for sweep in self.sweeps
            if (bug := bug_of(sweep))
            for case in _expand(sweep)
            for name in _as_list(sweep["backends"])
        ]

    def calls(self) -> dict[Case, int]:
        """How often a program made each case, from the sweeps that have `calls`."""
        counts: Counter[Case] = Counter()
        for sweep in self.sweeps:
            if count := _calls(sweep):
                counts.update(dict.fromkeys(_expand(sweep), count))
        return dict(counts)

    def to_data(self) -> dict[str, Any]:
        values = (self.name, self.description, list(self.backends), self.baseline, [*self.sweeps])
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
    if source in built_in_suites():
        # These are UTF-8, so they need not wait for the decoder to be imported.
        data = tomllib.loads((_BUILT_IN / f"{source}.toml").read_text("utf-8"))
        return suite_from_data({"name": source} | data)
    path = Path(source)
    if not path.suffix and not path.exists():
        raise unknown("suite", str(source), built_in_suites())
    return parse_suite(read_limited(path, MAX_SUITE_BYTES), path.name)


def parse_suite(content: bytes, filename: str) -> Suite:
    path = Path(filename)
    if path.suffix.lower() in TABLE_SUFFIXES:
        return Suite(path.stem, tuple(read_shapes(content, filename)))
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
    for key in ("name", "description", "baseline"):
        if not isinstance(data.get(key, ""), str):
            raise InputError(f"{key}: must be text in quotes, not {data[key]!r}")
    backends, sweeps = _as_list(data.get("backends", [])), _as_list(data.get("sweep", []))
    if not all(isinstance(name, str) for name in backends):
        raise InputError(f"backends: must be a list of names, not {backends!r}")
    if not sweeps or not all(isinstance(sweep, dict) for sweep in sweeps):
        raise InputError("sweep: a suite needs at least one [[sweep]] table")
    return Suite(
        name=data["name"],
        sweeps=tuple(map(_lower_keys, sweeps)),
        backends=tuple(backends),
        baseline=data.get("baseline"),
        description=data.get("description", ""),
    )


def with_full_windows(cases: list[Case], among: Sequence[Case] = ()) -> list[Case]:
    """Adds the dense case that each sliding-tile case is compared with, unless it is there.

    Any window that covers the canvas is a full one; the spelling in `among` is preferred.
    """
    spelt = {full_window(case): case for case in (*among, *cases) if not case.sparse}
    needed = (full_window(case) for case in cases if case.sparse)
    return list(dict.fromkeys([*cases, *(spelt.get(case, case) for case in needed)]))


def select(cases: Sequence[Case], only: Sequence[str]) -> list[Case]:
    """Keeps the cases that match `FIELD=VALUE`: any value of one field, and every field."""
    wanted: dict[str, list[Any]] = {}
    for condition in only:
        name, equals, text = (part.strip() for part in condition.partition("="))
        if not equals:
            raise InputError(f"--only {condition}: write it as FIELD=VALUE")
        if name == "case_id":
            matches = [case.id for case in cases if case.id.startswith(text)]
            wanted.setdefault("id", []).extend(matches)
        else:
            value = integer(text) if name in ("heads_q", "heads_kv") else parse_field(name, text)
            name = _AS_USED.get(name, name)
            wanted.setdefault(name, []).append(value)
    kept = [c for c in cases if all(getattr(c, n) in values for n, values in wanted.items())]
    if only and not kept:
        raise InputError(f"--only: none of the {len(cases)} cases has {' and '.join(only)}")
    return kept


def _axes(sweep: Sweep) -> dict[str, list[Any]]:
    """The values that each field takes. A flat list is one value of a tuple-valued field."""
    axes = {}
    for name, value in sweep.items():
        values = _as_list(value)
        axes[name] = [values] if values and _is_one_value(name, values) else values
    return {name: values for name, values in axes.items() if name not in _SWEEP_SETTINGS}


def _is_one_value(name: str, values: list[Any]) -> bool:
    kind = SUITE_FIELDS[name].kind if name in SUITE_FIELDS else ""
    if kind == "triples":  # such as [[1, 3, 3], [3, 3, 3]], or ["1x3x3", "3x3x3"]
        return all(_is_number(value) or _is_one_triple(value) for value in values)
    return kind in ("pair", "triple", "ints") and all(map(_is_number, values))


def _is_one_triple(value: object) -> bool:
    if isinstance(value, str):
        return len(re.findall(r"\d+", value)) <= 3
    return all(map(_is_number, _as_list(value)))


def _expand(sweep: Sweep) -> Iterator[Case]:
    axes = _axes(sweep)
    for name, values in axes.items():
        if not values:
            raise InputError(f"{name}: the list is empty")
    for combination in itertools.product(*axes.values()):
        yield make_case(dict(zip(axes, combination, strict=True)))


def _check_settings(sweep: Sweep) -> None:
    if not all(isinstance(name, str) for name in _as_list(sweep.get("backends", []))):
        raise InputError(f"backends: must be a list of names, not {sweep['backends']!r}")
    if "backends" in sweep and "extra_backends" in sweep:
        raise InputError("extra_backends: give either backends or extra_backends, not both")
    bug_of(sweep)
    _calls(sweep)


def _calls(sweep: Sweep) -> int | None:
    try:
        return integer(sweep["calls"], high=_MAX_CALLS) if "calls" in sweep else None
    except InputError as error:
        raise InputError(f"calls: {error}") from None


def _meant_for(sweep: Sweep, device_type: str | None) -> bool:
    only_on = sweep.get("only_on")
    if only_on not in (None, "cpu", "cuda"):
        raise InputError(f"only_on: must be 'cpu' or 'cuda', not {only_on!r}")
    # A known bug stays, so that its results say that it could not be tried.
    return only_on is None or device_type in (None, only_on) or bool(bug_of(sweep))


def _is_nested_deeper(value: object, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    inner = value.values() if isinstance(value, dict) else value
    return not levels or any(_is_nested_deeper(item, levels - 1) for item in inner)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) or (
        isinstance(value, str) and value.strip().lower().rstrip("km").isdigit()
    )


def _as_list(value: object) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _lower_keys(table: Mapping[str, Any]) -> dict[str, Any]:
    lowered = {str(key).lower(): value for key, value in table.items()}
    if len(lowered) < len(table):
        twice = next(key for key in lowered if [str(k).lower() for k in table].count(key) > 1)
        raise InputError(f"{twice}: given twice, in different letter case")
    return lowered
