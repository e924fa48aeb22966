from pathlib import Path

import pytest

from attncore.backends.choice import choose_kernel, choose_kernels
from attncore.backends.user.functions import FunctionFiles
from attncore.cases.suite import load_suite
from attncore.errors import InputError
from attncore.jobs.ray.card import CardActor
from attncore.jobs.ray.files import pack, unpack
from attncore.jobs.request import Request

NEEDED = {
    "mine.py": "import torch, helper\nfrom ops import tiles\n",
    "helper.py": "import deeper\n",
    "deeper.py": "",
    "ops/__init__.py": "",
    "ops/tiles.py": "",
    "fast.cu": "",
    "csrc/util.h": "",
}


def request_for(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return Request(load_suite("quick"), kernels=(f"{folder}/mine.py:attention",))


def test_a_kernel_travels_with_what_it_needs_and_nothing_else(tmp_path):
    request = request_for(tmp_path / "home", NEEDED | {"private.py": "", "notes.txt": ""})
    moved = unpack(pack(request), tmp_path / "node")
    there = Path(moved[str(tmp_path / "home" / "mine.py")]).parent
    files = (path for path in there.rglob("*") if path.is_file())
    assert {path.relative_to(there).as_posix(): path.read_text() for path in files} == NEEDED


def test_a_kernel_with_a_syntax_error_travels_too(tmp_path):
    files = pack(request_for(tmp_path, {"mine.py": "def ("}))
    assert files == {str(tmp_path): {"mine.py": b"def ("}}


def test_too_much_is_refused(tmp_path):
    request = request_for(tmp_path, NEEDED)
    with (tmp_path / "huge.so").open("wb") as file:
        file.truncate(2**30 + 1)
    with pytest.raises(InputError, match="over the limit of 1 GiB"):
        pack(request)


def test_a_file_travels_once_for_all_its_options_and_a_module_not_at_all(tmp_path):
    (tmp_path / "mine.py").write_text("")
    kernels = (f"{tmp_path}/mine.py:attention:block=64,128", "on_the_nodes.ops:attention")
    files = pack(Request(load_suite("quick"), kernels=kernels))
    assert files == {str(tmp_path): {"mine.py": b""}}
    card = CardActor("cpu", 1, files)
    here = choose_kernels(kernels[0])[1]
    there, module = card._local(here), choose_kernel(kernels[1])
    assert (there.name, there.spec.options) == (here.name, {"block": 128})
    assert there.spec.file.is_file() and there.spec.file != here.spec.file
    assert card._local(module) == module
    card.close()


def test_a_mask_function_travels_and_is_found_on_the_node(tmp_path):
    (tmp_path / "mine.py").write_text("MASK = 1")
    functions = FunctionFiles(f"{tmp_path}/mine.py:mask", "on_the_nodes.mods:alibi")
    card = CardActor("cpu", 1, pack(Request(load_suite("quick"), functions=functions)))
    mask, score_mod = functions.moved(card._path).specs.values()
    assert mask.file.read_text() == "MASK = 1" and mask.file.parent != tmp_path
    assert score_mod.text == functions.score_mod
    card.close()
