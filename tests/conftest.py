import functools
import shutil
import subprocess
import sys

import pytest

from attncore.paths import child_environment
from attncore.store.runs import Store


@functools.cache
def has_gpu():
    if not shutil.which("nvidia-smi"):
        return False
    import torch

    return torch.cuda.is_available()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """Tests touch neither the developer's results and caches, nor each other's device lock."""
    root = tmp_path_factory.mktemp("private")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ATTNCORE_RESULTS", str(root / "results"))
        patch.setenv("XDG_CACHE_HOME", str(root / "cache"))
        patch.setenv("TMPDIR", str(root))
        patch.setenv("OMP_NUM_THREADS", "1")
        patch.delenv("ATTNCORE_KERNELS", raising=False)
        patch.setattr("tempfile.tempdir", None)
        yield


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "results")


@pytest.fixture
def attncore(store, tmp_path):
    """Runs the real command, on `store`."""

    def run(*arguments, **options):
        return subprocess.run(
            [sys.executable, "-m", "attncore", *map(str, arguments)],
            env=child_environment() | {"ATTNCORE_RESULTS": str(store.root)},
            cwd=tmp_path, capture_output=True, text=True, timeout=600, **options,
        )  # fmt: skip

    return run
