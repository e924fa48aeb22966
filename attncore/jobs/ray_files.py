"""A user's kernels and tensors, sent to nodes that share no disk with the driver."""

import contextlib
from dataclasses import dataclass, field
from modulefinder import ModuleFinder
from pathlib import Path

from attncore.backends.choice import choose_kernel
from attncore.errors import InputError
from attncore.jobs.request import Request

MAX_BYTES = 2**30
_NATIVE = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".ptx", ".cubin", ".so")
_TENSORS = (".pt", ".safetensors")


@dataclass
class Parcel:
    """For each of the driver's folders, the files in it that a node needs."""

    folders: dict[str, dict[str, bytes]] = field(default_factory=dict)

    def unpack(self, root: Path) -> dict[str, str]:
        """Returns where each of the driver's paths now is."""
        moved = {}
        for number, (folder, files) in enumerate(self.folders.items()):
            moved[folder] = str(root / str(number))
            for name, content in files.items():
                path = Path(moved[folder], name)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
                moved[str(Path(folder, name))] = str(path)
        return moved


def pack(request: Request) -> Parcel:
    wanted: dict[Path, set[Path]] = {}
    for text in request.kernels:
        file = Path(str(choose_kernel(text).kernel).rpartition(":")[0])
        beside = [*file.parent.iterdir(), *file.parent.glob("csrc/**/*")]
        native = (path for path in beside if path.suffix in _NATIVE and path.is_file())
        wanted.setdefault(file.parent, set()).update([file, *_imported_by(file), *native])
    if request.tensors:
        folder = Path(request.tensors)
        if not (tensors := [path for path in folder.glob("*") if path.suffix in _TENSORS]):
            raise InputError(f"--tensors: there are no .pt or .safetensors files in {folder}")
        wanted.setdefault(folder, set()).update(tensors)
    try:
        if sum(path.stat().st_size for paths in wanted.values() for path in paths) > MAX_BYTES:
            raise InputError(f"ray: the files to send are over the limit of {MAX_BYTES >> 30} GiB")
        return Parcel(
            {
                str(folder): {
                    path.relative_to(folder).as_posix(): path.read_bytes() for path in paths
                }
                for folder, paths in wanted.items()
            }
        )
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None


def _imported_by(file: Path) -> list[Path]:
    """Its neighbours that it imports, found without running it. Other scripts stay at home."""
    finder = ModuleFinder([str(file.parent)])
    # The finder fails on a syntax error and on a package with no __init__.py; so will the kernel,
    # as a row that says why.
    with contextlib.suppress(SyntaxError, ValueError, AttributeError, ImportError):
        finder.run_script(str(file))
    paths = (getattr(module, "__file__", None) for module in finder.modules.values())
    return [Path(path) for path in paths if path and Path(path).is_relative_to(file.parent)]
