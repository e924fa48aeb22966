"""The files that a user's kernel is made of, found without running it."""

import contextlib
import importlib.util
import os
import re
import site
from modulefinder import ModuleFinder
from pathlib import Path

from attncore.backends.user.spec import KernelSpec
from attncore.errors import InputError

_NATIVE = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".ptx", ".cubin", ".so")


def kernel_files(file: Path) -> set[Path]:
    """The file, the neighbours that it imports, and the native code beside it or in csrc/."""
    beside = [*file.parent.iterdir(), *file.parent.glob("csrc/**/*")]
    native = (path for path in beside if path.suffix in _NATIVE and path.is_file())
    return {file, *_imported_by(file), *native}


def module_files(module: str) -> set[Path]:
    """The code of the whole package that a module is in; nothing if it is not installed here."""
    try:
        found = importlib.util.find_spec(module.partition(".")[0])  # which imports nothing
    except ValueError:  # such as `__main__`
        return set()
    if found and found.submodule_search_locations:
        folders = map(Path, found.submodule_search_locations)
        code = (".py", *_NATIVE)
        return {path for folder in folders for path in folder.rglob("*") if path.suffix in code}
    if not (found and found.has_location and found.origin):
        return set()
    file = Path(found.origin)
    among_libraries = str(file.parent) in (*site.getsitepackages(), site.getusersitepackages())
    return kernel_files(file) if file.suffix == ".py" and not among_libraries else {file}


def folder_functions(prefix: str) -> list[str]:
    """FILE.py:FUNCTION for each in $ATTNCORE_KERNELS whose name begins so. Nothing is run."""
    folder = os.environ.get("ATTNCORE_KERNELS")
    files = sorted(Path(folder).expanduser().absolute().glob("[!_.]*.py")) if folder else []
    # A pattern, not a parser: a file with a syntax error stays listed, and fails when it is run.
    pattern = rf"^(?:def ({prefix}\w*)\(|({prefix}\w*) *=)"
    return [
        f"{file}:{defined or assigned}"
        for file in files
        for defined, assigned in re.findall(pattern, file.read_text(errors="replace"), re.M)
    ]


def not_installed(spec: KernelSpec, flag: str) -> InputError:
    file = f"{spec.source.replace('.', '/')}.py"
    return InputError(
        f"{flag}: no module {spec.source} is installed or on PYTHONPATH; "
        f"for a file, write {file}:{spec.function}"
    )


def _imported_by(file: Path) -> list[Path]:
    """The neighbours that a file imports. Other scripts in its folder are no part of it."""
    finder = ModuleFinder([str(file.parent)])
    # The finder fails on a syntax error and on a package with no __init__.py; so will the kernel,
    # as a row that says why.
    with contextlib.suppress(SyntaxError, ValueError, AttributeError, ImportError):
        finder.run_script(str(file))
    paths = (getattr(module, "__file__", None) for module in finder.modules.values())
    return [Path(path) for path in paths if path and Path(path).is_relative_to(file.parent)]
