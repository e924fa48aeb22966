"""In the worker: which files of code have been loaded, and which backends depend on them.

A file is loaded once, by the first backend that needs it. So a backend is given the packages that
were loaded while it ran, and also those that the import statements of its code lead to.
"""

import contextlib
import os
import re
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from types import ModuleType

from attncore.backends.choice import Choice
from attncore.files import file_stamp
from attncore.paths import PACKAGE

_USED_BY_ALL = {"torch", "triton"}
_PACKAGE_NAME = re.compile(r"attncore\.backends\.libraries\.\w+|attncore\.kernels|[^.]*")
_IMPORT = re.compile(r"^[ \t]*(?:from +([\w.]+) +import|import +([\w., ]+))", re.MULTILINE)
_MAPPED_CODE = re.compile(rb" r-xp [^/\n]*(/.*)")
# What a compiler has cached is made from files that are followed, and may be cleared at any time.
_CACHE_FOLDERS = ("/torchinductor_", "/.triton/", "/.cache/flashinfer/")
_CACHE_VARIABLES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")


class LoadTracker:
    def __init__(self) -> None:
        self._stamps: dict[str, str | None] = {}  # of each file, when it was first seen
        self._modules: set[str] = set()
        # The files of each package. A shared library outside any is a package of its own.
        self._packages: dict[str, set[str]] = defaultdict(set)
        self._loaded_by: dict[Choice, set[str]] = defaultdict(set)  # names of packages
        self._users_libraries: set[str] = set()  # no import statement says who else opens these
        self._reported: dict[Choice, set[str]] = defaultdict(set)

    def look(self, running: Sequence[Choice] = ()) -> None:
        """Notes what has been loaded since the last look, during which these backends ran."""
        packages = {self._add(package, path) for package, path in self._new_modules()}
        for path in _shared_libraries():
            if path not in self._stamps:
                package = self._add(self._package_around(path) or path, path)
                packages.add(package)
                if package == path and any(map(_is_users, running)):
                    self._users_libraries.add(package)
        for choice in running:
            self._loaded_by[choice] |= packages

    def unreported(self, choice: Choice) -> dict[str, str]:
        """The stamps of the backend's files, less those that an earlier call has returned."""
        files = {path for package in self._packages_of(choice) for path in self._packages[package]}
        files -= self._reported[choice]
        self._reported[choice] |= files
        return {path: stamp for path in files if (stamp := self._stamps[path])}

    def _add(self, package: str, path: str) -> str:
        if path not in self._stamps:
            self._stamps[path] = file_stamp(path) if _is_followed(path) else None
        self._packages[package].add(path)
        return package

    def _new_modules(self) -> Iterator[tuple[str, str]]:
        for name in sys.modules.keys() - self._modules:
            self._modules.add(name)
            if not issubclass(type(module := sys.modules.get(name)), ModuleType):
                continue
            # A lazy module would import something if it were asked in the usual way.
            path = object.__getattribute__(module, "__dict__").get("__file__")
            if isinstance(path, str) and not _is_of_the_harness(_package_of(name), path):
                yield _package_of(name), os.path.abspath(path)

    def _package_around(self, library: str) -> str | None:
        for folder in Path(library).parents:
            if str(folder / "__init__.py") in self._packages.get(folder.name, ()):
                return folder.name
        return None

    def _packages_of(self, choice: Choice) -> set[str]:
        waiting = self._entry_packages(choice) | self._loaded_by[choice]
        found = _USED_BY_ALL | (self._users_libraries if _is_users(choice) else set())
        while waiting := (waiting & self._packages.keys()) - found:
            found |= waiting
            files = [path for package in waiting for path in self._packages[package]]
            waiting = {name for path in files for name in _imported_packages(path)}
        return found

    def _entry_packages(self, choice: Choice) -> set[str]:
        if choice.kernel and (file := choice.spec.file):
            path = os.path.abspath(file)
            return {package for package, files in self._packages.items() if path in files}
        if choice.kernel:
            return {_package_of(choice.spec.source)}
        return {_package_of(choice.backend.module)}


def _is_users(choice: Choice) -> bool:
    return bool(choice.kernel or choice.backend.distribution)


def _package_of(module: str) -> str:
    """Its top-level package. Each of our adapters counts as one, and so do our kernels."""
    found = _PACKAGE_NAME.match(module)
    assert found
    return found[0]


def _is_of_the_harness(package: str, path: str) -> bool:
    if package in sys.stdlib_module_names:  # a user's module may have such a name too
        return path.startswith(sysconfig.get_path("stdlib"))
    return package in ("attncore", "__main__", "__mp_main__")


def _is_followed(path: str) -> bool:
    """The source of our adapters is not, since it is part of the cache key."""
    caches = [*_CACHE_FOLDERS, *filter(None, map(os.environ.get, _CACHE_VARIABLES))]
    is_adapter = path.startswith(str(PACKAGE / "backends"))
    return not (is_adapter or any(folder in path for folder in caches))


@cache
def _imported_packages(path: str) -> set[str]:
    source = ""
    if path.endswith(".py"):
        with contextlib.suppress(OSError):
            source = Path(path).read_text("utf-8", "replace")
    lists = (module or modules for module, modules in _IMPORT.findall(source))
    return {_package_of(name) for names in lists for name in names.replace(",", " ").split()}


def _shared_libraries() -> set[str]:
    """Those that ctypes, `torch.ops.load_library` or another library has opened are among them."""
    if sys.platform != "linux":
        return set()
    return set(map(os.fsdecode, _MAPPED_CODE.findall(Path("/proc/self/maps").read_bytes())))
