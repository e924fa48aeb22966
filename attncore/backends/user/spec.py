"""What `--kernel` takes: FILE.py:FUNCTION or MODULE:FUNCTION, and then :NAME=A,B for options."""

import ast
import contextlib
import hashlib
import itertools
import math
import re
import warnings
from dataclasses import dataclass, field
from pathlib import Path

from attncore.anonymous import FOLDERS, without_names
from attncore.errors import InputError

MAX_SERIES = 256  # they are all prepared and timed together

_KERNEL = re.compile(r"(?P<source>.+?\.py|[\w.]+):(?P<function>\w+)(?::(?P<options>.*))?", re.S)
_SERIES_NAME = re.compile(r"(?P<source>.+?)\.(?P<function>\w+)(?P<options>:\w+=.*)?", re.S)
_OPTION_NAME = re.compile(r"\s*([^\W\d]\w*)\s*=")
# A value ends at a comma, or at a colon before the next name, unless in quotes or brackets.
_VALUE = re.compile(
    r"""(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|\([^()]*\)|\[[^][]*\]|:(?!\s*\w+\s*=)|[^,:'"([])*"""
)
HIDDEN_FOLDER = re.compile(r"\.\.\.[0-9a-f]{6}/")  # as `hide_folders` writes it
_WORDS = {"true": True, "false": False, "none": None}


@dataclass(frozen=True)
class KernelSpec:
    """One function, with one value for each option."""

    source: str  # a file's path, or a module's name
    function: str
    options: dict[str, object] = field(default_factory=dict)

    @property
    def file(self) -> Path | None:
        return Path(self.source) if self.source.endswith(".py") else None

    @property
    def name(self) -> str:
        """What its rows carry in `backend`. Equal options always give the same name."""
        return hide_folders(self.name_with_paths)

    @property
    def name_with_paths(self) -> str:
        """How a suite names it, so that its options can be read back."""
        return f"{self.file.stem if self.file else self.source}.{self.function}{self._suffix}"

    @property
    def text(self) -> str:
        """The argument of `--kernel` that gives this series alone."""
        return f"{self.source}:{self.function}{self._suffix}"

    @property
    def _suffix(self) -> str:
        settings = [f"{name}={_spell(self.options[name])}" for name in sorted(self.options)]
        return f":{','.join(settings)}" if settings else ""


def parse_kernels(text: str) -> list[KernelSpec]:
    """A kernel for each combination of the options' values."""
    found = _KERNEL.fullmatch(text)
    if not found or not found["function"].isidentifier() or not _is_source(found["source"]):
        raise InputError(
            f"--kernel {text}: write it as FILE.py:FUNCTION or MODULE:FUNCTION, "
            "with any options after it as :NAME=A,B"
        )
    try:
        options = {} if found["options"] is None else _parse_options(found["options"])
    except InputError as error:
        raise InputError(f"--kernel {text}: {error}") from None
    if (series := math.prod(map(len, options.values()))) > MAX_SERIES:
        raise InputError(f"--kernel {text}: {series:,} combinations are more than {MAX_SERIES}")
    return [
        KernelSpec(found["source"], found["function"], dict(zip(options, values, strict=True)))
        for values in itertools.product(*options.values())
    ]


def text_of_series(name: str, modules: list[str]) -> str | None:
    """The argument of `--kernel` for a series. It is taken to be a file, unless among `modules`."""
    if not (found := _SERIES_NAME.fullmatch(name)):
        return None
    source = found["source"] if found["source"] in modules else f"{found['source']}.py"
    return f"{source}:{found['function']}{found['options'] or ''}"


def hide_folders(name: str) -> str:
    """A series' name with a hash for each folder, which keeps two files of one name apart."""

    def hashed(folder: re.Match[str]) -> str:
        return f"...{hashlib.sha256(folder[0].encode(errors='replace')).hexdigest()[:6]}/"

    name = FOLDERS.sub(hashed, name)
    # What is left of a path such as /home/ada is a user's name.
    return re.sub(rf"{HIDDEN_FOLDER.pattern}[^,']*", lambda path: without_names(path[0]), name)


def _is_source(source: str) -> bool:
    return source.endswith(".py") or all(part.isidentifier() for part in source.split("."))


def _parse_options(text: str) -> dict[str, list[object]]:
    """Reads `block=64,128:warps=4,8`. A comma may stand for that colon, as in a series' name."""
    options: dict[str, list[object]] = {}
    name, at = None, 0
    while at <= len(text):
        if named := _OPTION_NAME.match(text, at):
            name, at = named[1], named.end()
            if name in options:
                raise InputError(f"the option {name} is given twice; write {name}=A,B")
        if name is None:
            raise InputError("write an option as NAME=VALUE, or as NAME=A,B to try several")
        value = _VALUE.match(text, at)
        assert value  # it matches nothing, at the least
        if text[value.end() : value.end() + 1] not in ("", ",", ":"):
            raise InputError(f"a value of {name} has a quote or a bracket that is not closed")
        if not value[0].strip():
            raise InputError(f"a value of {name} is missing")
        options.setdefault(name, []).append(_read(value[0].strip()))
        at = value.end() + 1
    return options


def _read(text: str) -> object:
    """A number, true, false, none, or a Python literal such as (64,64) or '64'; else the text."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    for number in (int, float):
        with contextlib.suppress(ValueError):
            return number(text)
    with contextlib.suppress(ValueError, SyntaxError, TypeError), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the parser's, about text that only looks like a number
        if isinstance(literal := ast.literal_eval(text), str | int | tuple | list):
            return literal
    return text


def _spell(value: object) -> str:
    """Text that `_read` turns back into the value."""
    if isinstance(value, bool) or value is None:
        return str(value).lower()
    if isinstance(value, str) and re.fullmatch(r"[\w./+-]+", value) and _read(value) == value:
        return value
    if isinstance(value, tuple | list) and not any(isinstance(item, str) for item in value):
        return repr(value).replace(" ", "")
    return repr(value)
