"""What a user asks to run: a backend with its options, or a function of their own."""

import hashlib
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from attncore.backends.capabilities import Backend
from attncore.backends.table import BACKENDS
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
_SHARED_SOURCES = ("layout.py", "masks.py", "options.py", "tensors.py", "libraries/[!_]*.py")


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
        return _with_variant(self.name)

    @property
    def options(self) -> dict[str, object]:
        if self.kernel:
            return {}
        return {**self.backend.fixed, **_parse_options(self.backend, self.name.partition(":")[2])}

    def source_hash(self) -> str:
        """A hash that changes whenever our side of a built-in backend does."""
        if self.kernel or self.backend.distribution:
            return ""
        return _hash_sources(self.backend.module, self.backend.sources)

    def refusal(self, case: Case, arch: int | None = None) -> str | None:
        """Why it cannot run a case, as far as can be said without importing it."""
        return None if self.kernel else self.backend.refusal(case, arch)

    def declaration(self, case: Case, arch: int) -> str:
        """What the table says about a case: how the library is called, or why it is not."""
        call = None if self.kernel else self.backend.call_for(case, arch)
        if call is None:
            return self.refusal(case, arch) or ""
        return f"{call.function} {call.layout(case)} {call.note} {self.options}"


def choose_backend(text: str) -> Choice:
    """Reads `sglang` or `sglang:splits=8`. Equal options always give the same name."""
    name, _, rest = text.strip().lower().partition(":")
    if name == "flash3" and name not in BACKENDS:  # a plug-in may take the name
        raise InputError("there is no backend 'flash3': FlashAttention 3 is measured as vllm-flash")
    if name not in BACKENDS:
        raise unknown("backend", name, BACKENDS)
    options = _parse_options(BACKENDS[name], rest)
    spelt = ",".join(f"{key}={str(value).lower()}" for key, value in sorted(options.items()))
    return Choice(f"{name}:{spelt}" if spelt else name)


def is_kernel(name: str) -> bool:
    """A user's kernel is named FILESTEM.FUNCTION."""
    return "." in name.partition(":")[0]


def refusal_of(name: str, case: Case, arch: int | None = None) -> str | None:
    """Why a series cannot run a case. Of a user's kernel or a stranger's name, nothing is known."""
    return Choice(name).refusal(case, arch) if name.partition(":")[0] in BACKENDS else None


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
    folder = os.environ.get("ATTNCORE_KERNELS")
    files = sorted(Path(folder).expanduser().glob("[!_.]*.py")) if folder else []
    # A pattern, not a parser: a file with a syntax error stays listed, and fails when it is run.
    pattern = r"^(?:def (attention\w*)\(|(attention\w*) *=)"
    return [
        choose_kernel(f"{file}:{defined or assigned}")
        for file in files
        for defined, assigned in re.findall(pattern, file.read_text(errors="replace"), re.M)
    ]


def kernels_in_folder(names: Iterable[str]) -> list[Choice]:
    """The kernels in $ATTNCORE_KERNELS that these names stand for, options included."""
    parts = [name.partition(":") for name in names if "." in name]
    texts = {kernel.name: kernel.kernel for kernel in folder_kernels()} if parts else {}
    return [
        choose_kernel(f"{texts[base]}{colon}{options}")
        for base, colon, options in parts
        if base in texts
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
        if name.partition(":")[0].lower() in BACKENDS or not (text := text_of_series(name, [])):
            raise
    raise InputError(
        f"unknown backend {name!r}; if it is your kernel, give its file with --kernel {text}, "
        "or set ATTNCORE_KERNELS to its folder"
    )


def _with_variant(name: str) -> Backend:
    base, _, settings = name.partition(":")
    backend = BACKENDS[base]
    variants = [calls for key, calls in backend.variants.items() if key in settings.split(",")]
    return replace(backend, calls=variants[0]) if variants else backend


def _parse_options(backend: Backend, text: str) -> dict[str, object]:
    options = {}
    for setting in filter(None, text.split(",")):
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
    own = f"libraries/{adapter.split('.')[-2]}/[!_]*.py"
    patterns = [f"backends/{pattern}" for pattern in (own, *_SHARED_SOURCES)]
    files = [
        file for each in filter(None, [*patterns, more]) for file in sorted(PACKAGE.glob(each))
    ]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]
