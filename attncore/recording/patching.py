"""Ways to step in between a program and a library, each undone when its context ends."""

import importlib.util
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from types import FunctionType, ModuleType
from typing import Any


@contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextmanager
def diverted(
    function: FunctionType, wrap: Callable[[FunctionType], Callable[..., Any]]
) -> Iterator[None]:
    """Makes `function` run `wrap(a copy of it)`. It must have no closure.

    The function object itself changes, so this reaches every reference to it, whenever it was
    taken: an import by name, a module's attribute, a `functools.partial`.
    """
    code, defaults = function.__code__, function.__defaults__
    keyword_defaults = function.__kwdefaults__
    copy = FunctionType(code, function.__globals__, function.__name__, defaults)
    copy.__kwdefaults__ = keyword_defaults
    # transformers chooses what to pass to flash-attn by its signature.
    function.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
    function.__code__, function.__defaults__ = _forward.__code__, None
    function.__kwdefaults__ = {"_diverted_to": wrap(copy)}
    try:
        yield
    finally:
        function.__code__, function.__defaults__ = code, defaults
        function.__kwdefaults__ = keyword_defaults
        del function.__signature__  # type: ignore[attr-defined]


def _forward(*args: Any, _diverted_to: Callable[..., Any], **kwargs: Any) -> Any:
    return _diverted_to(*args, **kwargs)


@contextmanager
def on_import(name: str, callback: Callable[[ModuleType], None]) -> Iterator[None]:
    """Calls back with a module now if it is loaded, or else as soon as the program imports it.

    Importing it early would be simpler, but a script may first set variables that it reads.
    """
    if module := sys.modules.get(name):
        callback(module)
        yield
        return
    finder = _Finder(name, callback)
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        finder.name = None
        if finder in sys.meta_path:
            sys.meta_path.remove(finder)


class _Finder:
    """Lets the other finders find one module, and calls back once its loader has run it."""

    def __init__(self, name: str, callback: Callable[[ModuleType], None]) -> None:
        self.name: str | None = name
        self._callback = callback

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self.name:
            return None
        self.name = None  # so that the search passes this finder by
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.name = name
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader, self)  # type: ignore[assignment]
        return spec

    def loaded(self, module: ModuleType) -> None:
        if self.name:
            self.name = None
            self._callback(module)


class _Loader:
    def __init__(self, loader: Any, finder: _Finder) -> None:
        self._loader, self._finder = loader, finder

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._finder.loaded(module)
