"""A user's kernels, functions and tensors, sent to nodes that share no disk with the driver."""

from pathlib import Path

from attncore.backends.choice import choose_kernels
from attncore.backends.user.files import kernel_files
from attncore.errors import InputError
from attncore.files import write_atomically
from attncore.jobs.request import Request

MAX_BYTES = 2**30
_TENSORS = (".pt", ".safetensors")

FileBundle = dict[str, dict[str, bytes]]  # for each of the driver's folders, the files to send


def pack(request: Request) -> FileBundle:
    wanted: dict[Path, set[Path]] = {}
    kernels = [choose_kernels(text)[0].spec for text in request.kernels]
    for spec in (*kernels, *request.functions.specs.values()):
        if file := spec.file:  # a module is installed on the nodes
            wanted.setdefault(file.parent, set()).update(kernel_files(file))
    if request.tensors:
        folder = Path(request.tensors)
        if not (tensors := [path for path in folder.glob("*") if path.suffix in _TENSORS]):
            raise InputError(f"--tensors: there are no .pt or .safetensors files in {folder}")
        wanted.setdefault(folder, set()).update(tensors)
    try:
        if sum(path.stat().st_size for paths in wanted.values() for path in paths) > MAX_BYTES:
            raise InputError(f"ray: the files to send are over the limit of {MAX_BYTES >> 30} GiB")
        return {
            str(folder): {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
            for folder, paths in wanted.items()
        }
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None


def unpack(bundle: FileBundle, root: Path) -> dict[str, str]:
    """Returns where each of the driver's paths now is."""
    moved = {}
    for number, (folder, files) in enumerate(bundle.items()):
        moved[folder] = str(root / str(number))
        for name, content in files.items():
            path = Path(moved[folder], name)
            write_atomically(path, content)
            moved[str(Path(folder, name))] = str(path)
    return moved
