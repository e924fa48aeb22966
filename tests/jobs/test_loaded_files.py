"""Results are reused only while the files that the worker loaded for them are unchanged."""

import _ctypes
import shutil
import sys
from dataclasses import replace

import pytest

from attncore.backends.table import BACKENDS, installed_plugins
from attncore.cases.suite import Suite
from attncore.cases.sweep import Sweep
from attncore.jobs.execute import run_plan
from attncore.jobs.launch import make_plan
from attncore.jobs.request import Request
from attncore.jobs.supervisor import Supervisor
from attncore.store.loaded import has_changed, read_loaded

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not hasattr(_ctypes, "__file__"), reason="opens a shared library"
)

SUITE = Suite("tiny", (Sweep({"seq_len": [16, 32], "heads": 1, "head_dim": 8, "dtype": "fp32"}),))
REQUEST = Request(SUITE, ("naive",), device="cpu")
KERNEL = """
import ctypes
from torch.nn.functional import scaled_dot_product_attention

def attention(q, k, v):
    {first}
    return scaled_dot_product_attention(q, k, v)

attention.layout = "bhsd"
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Two kernels that share a package without an __init__.py, one that does not, and a plug-in."""
    root = tmp_path_factory.mktemp("project")
    opens = f"ctypes.CDLL('{root}/build/libk.so')"
    files = {
        "first.py": KERNEL.format(first=f"from ops import core; {opens}"),
        "second.py": KERNEL.format(first=f"from ops import core; {opens}"),
        "apart.py": KERNEL.format(first=""),
        "dies.py": "import ops.core, os\n" + KERNEL.format(first="os._exit(1)"),
        "ops/core.py": "",
        "build/libk.so": "",
        "site/plugged.py": "import plugged_ops.core\n" + KERNEL.format(first=""),
        "site/plugged_ops/core.py": "",
        "site/plugged-1.dist-info/METADATA": "Name: plugged\nVersion: 1\n",
        "site/plugged-1.dist-info/entry_points.txt": "[attncore.backends]\nplug=plugged:attention",
    }
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    shutil.copy(_ctypes.__file__, root / "build/libk.so")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(root / "site")
        patch.setenv("PYTHONPATH", str(root / "site"))
        patch.setitem(BACKENDS, "plug", next(installed_plugins(())))
        yield root


@pytest.fixture(scope="module")
def supervisor(project):
    with Supervisor("cpu") as running:
        yield running


@pytest.fixture
def plan(store, supervisor):
    return lambda **changes: make_plan(replace(REQUEST, **changes), store, supervisor)


@pytest.fixture
def rebuild(project):
    """Replaces a file, as a linker does. The next test finds it as the worker loaded it."""
    originals = {}

    def replace_file(name):
        path = project / name
        originals[path] = path.read_bytes()
        path.unlink()
        path.write_bytes(originals[path] + b"\n")

    yield replace_file
    for path, content in originals.items():
        path.write_bytes(content)


@pytest.fixture
def stop(plan, store, supervisor):
    def after_one_case(progress):
        if progress.done:
            raise KeyboardInterrupt

    def run_one_case(**changes):
        with pytest.raises(KeyboardInterrupt):
            run_plan(plan(**changes), store, supervisor, after_one_case)
        assert len(plan(**changes).to_measure) == 1
        return store.find()

    return run_one_case


@pytest.mark.parametrize("file", ["ops/core.py", "build/libk.so"])
def test_a_run_is_not_resumed_once_a_loaded_file_differs(stop, plan, store, project, rebuild, file):
    kernels = tuple(f"{project}/{name}.py:attention" for name in ("first", "second"))
    stopped = stop(kernels=kernels)
    assert dict(stopped.statuses) == {"ok": 3}
    assert str(project) not in str(stopped.table().to_pylist())
    rebuild(file)
    again = plan(kernels=kernels)
    assert len(again.to_measure) == 2
    assert "not resumed: first.attention and second.attention, or" in again.resume_note
    assert has_changed(store, stopped, "second.attention")
    assert len(plan().to_measure) == 1  # naive's row still holds


def test_an_edit_to_one_kernel_says_nothing_of_another(stop, store, project, rebuild):
    stopped = stop(kernels=(f"{project}/first.py:attention", f"{project}/apart.py:attention"))
    rebuild("ops/core.py")
    changed = [name for name in stopped.backends if has_changed(store, stopped, name)]
    assert changed == ["first.attention"]


@pytest.mark.parametrize("file", ["site/plugged.py", "site/plugged_ops/core.py"])
def test_a_rebuilt_plug_in_is_measured_again_even_after_a_reuse(
    plan, store, supervisor, rebuild, file
):
    first = run_plan(plan(backends=("plug",)), store, supervisor)
    second = run_plan(plan(backends=("plug",)), store, supervisor)
    store.delete(first)
    assert dict(second.statuses) == {"ok": 2} and not plan(backends=("plug",)).to_measure
    rebuild(file)
    assert len(plan(backends=("plug",)).to_measure) == 2


def test_a_built_in_backend_rests_on_its_library(plan, store, supervisor, monkeypatch):
    run = run_plan(plan(), store, supervisor)
    files = read_loaded(store, run.id, ["naive"])
    stamps = {file.path: file.stamp for file in files}
    [library] = (path for path in stamps if path.endswith("/libtorch_cpu.so"))
    monkeypatch.setattr("attncore.store.loaded.file_stamp", stamps.get)
    assert not plan().to_measure
    stamps[library] = "rebuilt"
    assert len(plan().to_measure) == 2


def test_nothing_is_reused_from_a_run_whose_files_are_not_known(plan, store, supervisor):
    store.loaded_path(run_plan(plan(), store, supervisor).id).unlink()
    assert len(plan().to_measure) == 2


def test_a_crash_is_not_kept_once_its_cause_may_be_gone(stop, plan, project, rebuild):
    changes = {"kernels": (f"{project}/dies.py:attention",), "backends": ("flash2",)}
    assert dict(stop(**changes).statuses)["crashed"] == 1
    rebuild("ops/core.py")
    assert len(plan(**changes).to_measure) == 2
