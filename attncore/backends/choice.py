"""What a user asks to run: a backend with its options, or a function of their own."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache

from attncore.backends.capabilities import Backend
from attncore.backends.series import REMOVED, Series
from attncore.backends.table import BACKENDS
from attncore.backends.user.files import folder_functions
from attncore.backends.user.spec import (
    HIDDEN_FOLDER,
    KernelSpec,
    hide_folders,
    parse_kernels,
    text_of_series,
)
from attncore.cases.case import Case
from attncore.errors import InputError, unknown
from attncore.paths import PACKAGE

# What stands between every adapter and its library.
_SHARED_SOURCES = ("layout.py", "masks/*.py", "options.py", "tensors.py", "libraries/[!_]*.py")


@dataclass(frozen=True)
class Choice:
    """One series of results. `name` is what its rows carry in `backend`."""

    name: str
    kernel: str | None = None  # a user's kernel, as `--kernel` takes it, with an absolute path

    @property
    def spec(self) -> KernelSpec:
        """The parts of `kernel`."""
        (spec,) = parse_kernels(str(self.kernel))
        return spec

    @property
    def backend(self) -> Backend:
        backend = Series.parse(self.name).backend
        assert backend  # a user's kernel has none
        return backend

    @property
    def options(self) -> dict[str, object]:
        if self.kernel:
            return {}
        return {**self.backend.fixed, **_parse_options(Series.parse(self.name))}

    def source_hash(self) -> str:
        """A hash that changes whenever our side of a built-in backend does."""
        if self.kernel or self.backend.distribution:
            return ""
        return _hash_sources(self.backend.module, self.backend.sources)

    def refusal(self, case: Case, arch: int | None = None) -> str | None:
        """Why it cannot run a case, as far as can be said without importing it."""
        return Series.parse(self.name).refusal(case, arch)

    def declaration(self, case: Case, arch: int) -> str:
        """How a built-in backend's library is called for a case that it can run."""
        call = None if self.kernel else self.backend.call_for(case, arch)
        return f"{call.function} {call.layout(case)} {call.note} {self.options}" if call else ""


def choose_backend(text: str) -> Choice:
    """Reads `sglang` or `sglang:splits=8`. Equal options always give the same name."""
    series = Series.parse(text.strip().lower())
    if series.is_library and not series.backend:
        raise InputError(f"there is no backend {series.base!r}: {REMOVED[series.base]}")
    if not series.backend:
        raise unknown("backend", series.base, BACKENDS)
    options = _parse_options(series)
    spelt = ",".join(f"{key}={str(value).lower()}" for key, value in sorted(options.items()))
    return Choice(f"{series.base}:{spelt}" if spelt else series.base)


def choose_kernels(text: str) -> list[Choice]:
    """Reads `FILE.py:FUNCTION` or `MODULE:FUNCTION`. With `:NAME=A,B`, each value is a choice."""
    specs = parse_kernels(text)
    if file := specs[0].file:
        path = file.expanduser().absolute()
        if not path.is_file():
            raise InputError(f"--kernel {text}: there is no file {specs[0].source}")
        specs = [replace(spec, source=str(path)) for spec in specs]
    return list(dict.fromkeys(Choice(spec.name, spec.text) for spec in specs))


def choose_kernel(text: str) -> Choice:
    """As `choose_kernels`, where only one will do."""
    first, *more = choose_kernels(text)
    if more:
        raise InputError(f"--kernel {text}: give one value for each option here")
    return first


def folder_kernels() -> list[Choice]:
    """The top-level `attention*` functions in $ATTNCORE_KERNELS, found without running anything."""
    return [choose_kernel(text) for text in folder_functions("attention")]


def kernels_in_folder(names: Iterable[str]) -> list[Choice]:
    """The kernels in $ATTNCORE_KERNELS that these names stand for, options included."""
    named = [series for series in map(Series.parse, names) if series.is_kernel]
    texts = {kernel.name: str(kernel.kernel) for kernel in folder_kernels()} if named else {}
    return [
        choose_kernel(texts[series.base] + (f":{series.options}" if series.options else ""))
        for series in named
        if series.base in texts
    ]


def choose_named(name: str, kernels: Iterable[Choice]) -> Choice:
    """A name in a suite: a backend, or one of `kernels`. A suite alone never loads code."""
    by_name = {kernel.name: kernel for kernel in kernels}
    if kernel := by_name.get(hide_folders(name)):
        return kernel
    # A name from another machine's results stands for the same file in a folder of this one.
    in_any_folder = HIDDEN_FOLDER.sub(".../", name)
    alike = [k for k in by_name.values() if HIDDEN_FOLDER.sub(".../", k.name) == in_any_folder]
    if len(alike) == 1:
        return alike[0]
    try:
        return choose_backend(name)
    except InputError:
        if Series.parse(name.lower()).is_library or not (text := text_of_series(name, [])):
            raise
    raise InputError(
        f"unknown backend {name!r}; if it is your kernel, give its file with --kernel {text}, "
        "or set ATTNCORE_KERNELS to its folder"
    )


def _parse_options(series: Series) -> dict[str, object]:
    backend, options = BACKENDS[series.base], {}
    for setting in filter(None, series.options.split(",")):
        key, _, value = (part.strip() for part in setting.partition("="))
        if key not in backend.options:
            raise unknown(f"{backend.name} option", key, backend.options)
        try:
            options[key] = backend.options[key](value)
        except InputError as error:
            raise InputError(f"{backend.name}:{key}: {error}") from None
    return options


@cache
def _hash_sources(adapter: str, more: str) -> str:
    """The declaration beside the adapter is left out, since `Choice.declaration` covers it."""
    folder = adapter.split(".")[-2]
    patterns = (f"libraries/{folder}/[!_]*.py", *_SHARED_SOURCES)
    files = [file for pattern in patterns for file in sorted(PACKAGE.glob(f"backends/{pattern}"))]
    files += sorted(PACKAGE.glob(more)) if more else []
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]
