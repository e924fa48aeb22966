import contextlib
import functools
import gc
import io
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import hypothesis
import pytest

from attncore.backends.capabilities import CPU
from attncore.backends.choice import choose_backend, choose_kernel
from attncore.cases.build import make_case
from attncore.cases.functions import FunctionNames
from attncore.cases.masks.function import Functions
from attncore.paths import child_environment
from attncore.store.runs import Store
from attncore.store.schema import result_columns

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")


@functools.cache
def has_gpu():
    if not shutil.which("nvidia-smi"):
        return False
    import torch

    return torch.cuda.is_available()


def pytest_configure():
    # Before torch is imported: with more, parallel tests wait for each other's spinning threads.
    os.environ["OMP_NUM_THREADS"] = "1"
    # Each process compiles FlexAttention for the CPU too few times to gain by precompiling.
    os.environ["TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS"] = "0"
    if not has_gpu():  # Triton reads this when it is first imported
        os.environ["TRITON_INTERPRET"] = "1"


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks torch, transformers and every test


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
        patch.setenv("ATTNCORE_LOCKS", str(root))
        patch.setenv("TMPDIR", str(root))
        patch.delenv("ATTNCORE_KERNELS", raising=False)
        patch.setattr("tempfile.tempdir", None)
        yield


@pytest.fixture(autouse=True)
def private_import_path(monkeypatch):
    """Importing a kernel's file adds its folder, where a later test would find its modules."""
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture(autouse=True)
def no_card_is_preferred(monkeypatch):
    """The examples give the same advice on a developer's H100 as with no GPU."""
    monkeypatch.setattr("attncore.advice.stored.visible_cards", list)


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "results")


@pytest.fixture
def attncore(store, tmp_path):
    """Runs the command on `store`, in this process. Its worker is a process all the same."""
    from attncore import cli

    def run(*arguments):
        words = ["attncore", *map(str, arguments)]
        on_sigterm = signal.getsignal(signal.SIGTERM)
        with (
            pytest.MonkeyPatch.context() as patch,
            contextlib.redirect_stdout(io.StringIO()) as stdout,
            contextlib.redirect_stderr(io.StringIO()) as stderr,
        ):
            patch.setattr(sys, "argv", words)
            patch.setenv("ATTNCORE_RESULTS", str(store.root))
            patch.chdir(tmp_path)
            with pytest.raises(SystemExit) as ended:
                cli.main()
        signal.signal(signal.SIGTERM, on_sigterm)
        return subprocess.CompletedProcess(
            words, ended.value.code, stdout.getvalue(), stderr.getvalue()
        )

    return run


@pytest.fixture
def attncore_process(store, tmp_path):
    """The same in a process of its own, for tests of signals, encodings and imports."""

    def run(*arguments, **options):
        return subprocess.run(
            [sys.executable, "-m", "attncore", *map(str, arguments)],
            env=child_environment() | {"ATTNCORE_RESULTS": str(store.root)},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=600,
            **options,
        )

    return run


@pytest.fixture
def torch_free_worker(monkeypatch):
    """For tests of jobs that do not care what is measured. Importing torch takes seconds."""
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent / "jobs" / "torch_free"), os.pathsep)


@pytest.fixture(params=["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def device(request):
    import torch

    return torch.device(request.param)


@pytest.fixture
def arch(device):
    import torch

    return CPU if device.type == "cpu" else torch.cuda.get_device_capability(device)[0]


@pytest.fixture
def installed(device):
    """installed(backend) skips the test if the library is missing, but not if our code fails."""
    from attncore.backends.load import load_adapter

    def require(backend):
        try:
            load_adapter(choose_backend(backend), device)
        except NotImplementedError as error:
            pytest.skip(f"{backend}: {error}")
        except ImportError as error:
            if not error.name or error.name.startswith("attncore"):
                raise
            pytest.skip(f"{backend}: {error.name} is not installed")

    return require


@pytest.fixture
def few_rows_sampled(monkeypatch):
    """The reference then samples rows and groups of small cases too, as it does of large ones."""
    monkeypatch.setattr("attncore.checker.sample._SCORE_BUDGET", {"cpu": 2**16, "cuda": 2**16})


def with_functions(case, device, mask=None, score_mod=None):
    from attncore.measure.functions import identified

    names = FunctionNames(mask and "mask", score_mod and "scores")
    named = replace(names.given_to(case), functions=Functions(mask, score_mod))
    return identified(named, device) if names else case


@pytest.fixture
def measure(device, monkeypatch):
    """Rows for backends or FILE.py:FUNCTIONs, measured in this process. The file may be left out
    for tests/checker/simple_kernels.py."""
    from attncore.measure.flow import Settings, measure_case
    from attncore.measure.guard import Guard

    monkeypatch.setattr("attncore.measure.memory._limit_to_free_memory", lambda: None)

    def choose(name):
        name = (
            f"{Path(__file__).parent}/checker/simple_kernels.py{name}" if name[0] == ":" else name
        )
        return choose_kernel(name) if ".py:" in name else choose_backend(name)

    def run(*names, timed=False, graphs=True, mask=None, score_mod=None, **fields):
        choices, case = list(map(choose, names)), make_case({"heads": 2, "head_dim": 64} | fields)
        case = with_functions(case, device, mask, score_mod)
        settings = Settings(baseline=choices[0].name, check_only=not timed, graphs=graphs)
        results = measure_case(case, choices, Guard(device, lambda *_: None), settings)
        return [result_columns(result) for result in results.values()]

    return run
