import pytest
import torch

from attncore.measure.guard import Guard
from attncore.measure.torch_settings import Switches

cuda = torch.backends.cuda


@pytest.mark.parametrize(
    "switch",
    [
        lambda: cuda.enable_cudnn_sdp(False),  # as importing vLLM does
        lambda: cuda.enable_flash_sdp(False),
        lambda: setattr(cuda.matmul, "allow_tf32", True),
        lambda: torch.set_float32_matmul_precision("medium"),
        lambda: torch.set_deterministic_debug_mode("error"),
    ],
)
def test_what_a_backend_switches_stays_with_it(switch):
    guard, defaults = Guard(torch.device("cpu"), lambda *_: None), Switches.current()
    seen = {}
    with guard.watch("first", "import", pytest.fail):
        switch()
        switched = Switches.current()
    for name in ("second", "first"):
        with guard.watch(name, "run", pytest.fail):
            seen[name] = Switches.current()
    assert switched != defaults
    assert seen == {"first": switched, "second": defaults}
    assert Switches.current() == defaults


def test_a_library_that_was_imported_only_for_its_version_switches_nothing():
    guard = Guard(torch.device("cpu"), lambda *_: None)
    cuda.enable_cudnn_sdp(False)
    with guard.watch("sdpa", "run", pytest.fail):
        allowed = cuda.cudnn_sdp_enabled()
    assert allowed
