"""The files that a user's kernel is made of, found without running it."""

import contextlib
from modulefinder import ModuleFinder
from pathlib import Path

_NATIVE = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".ptx", ".cubin", ".so")


def kernel_files(file: Path) -> set[Path]:
    """The file, the neighbours that it imports, and the native code beside it or in csrc/."""
    beside = [*file.parent.iterdir(), *file.parent.glob("csrc/**/*")]
    native = (path for path in beside if path.suffix in _NATIVE and path.is_file())
    return {file, *_imported_by(file), *native}


def _imported_by(file: Path) -> list[Path]:
    """The neighbours that a file imports. Other scripts in its folder are no part of it."""
    finder = ModuleFinder([str(file.parent)])
    # The finder fails on a syntax error and on a package with no __init__.py; so will the kernel,
    # as a row that says why.
    with contextlib.suppress(SyntaxError, ValueError, AttributeError, ImportError):
        finder.run_script(str(file))
    paths = (getattr(module, "__file__", None) for module in finder.modules.values())
    return [Path(path) for path in paths if path and Path(path).is_relative_to(file.parent)]
