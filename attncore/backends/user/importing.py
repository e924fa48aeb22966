"""Importing a user's function from its file or its module."""

import hashlib
import importlib
import importlib.util
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

from attncore.backends.user.files import not_installed
from attncore.backends.user.kernel import UserKernel
from attncore.backends.user.signature import refuse_unnamed
from attncore.backends.user.spec import KernelSpec
from attncore.errors import InputError, unknown


def import_function(spec: KernelSpec, flag: str) -> tuple[ModuleType, Callable[..., Any]]:
    # Cached bytecode is matched by size and whole seconds, so a quick edit could run stale.
    sys.dont_write_bytecode = True
    module = _import_file(spec.file) if spec.file else _import_module(spec, flag)
    function = getattr(module, spec.function, None)
    if not callable(function):
        functions = [name for name, value in vars(module).items() if callable(value)]
        where = spec.file.name if spec.file else spec.source
        raise InputError(f"{where}: {unknown('function', spec.function, functions)}")
    return module, function


def import_kernel(spec: KernelSpec) -> UserKernel:
    module, function = import_function(spec, "--kernel")
    if spec.options:
        refuse_unnamed(function, spec.function, spec.options)
        function = partial(function, **spec.options)
    return UserKernel(function, spec.function, _version(spec, module))


def _version(spec: KernelSpec, module: ModuleType) -> str:
    """A hash of its file, after its package's version if it has one."""
    package = None if spec.file else sys.modules[spec.source.partition(".")[0]]
    parts = [str(getattr(package, "__version__", ""))]
    if (file := Path(getattr(module, "__file__", None) or "")).is_file():
        parts.append(hashlib.sha256(file.read_bytes()).hexdigest()[:8])
    return " ".join(filter(None, parts))


def _import_module(spec: KernelSpec, flag: str) -> ModuleType:
    try:
        return importlib.import_module(spec.source)
    except ModuleNotFoundError as error:
        if f"{spec.source}.".startswith(f"{error.name}."):
            raise not_installed(spec, flag) from None
        raise  # something that the module imports is missing, which is the kernel's failure


@cache
def _import_file(path: Path) -> ModuleType:
    name = f"attncore_kernel_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.parent))  # as for a script: its neighbours can be imported
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module
