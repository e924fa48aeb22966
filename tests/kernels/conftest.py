import importlib.metadata

import pytest
import torch


@pytest.fixture(autouse=True)
def interpreter_only_without_a_gpu(device):
    if device.type == "cpu" and torch.cuda.is_available():
        pytest.skip("with a GPU, Triton compiles and does not interpret")


@pytest.fixture(autouse=True)
def loop_bounds_in_triton_3_6(monkeypatch):
    """Its interpreter calls int() on arrays of one element, which NumPy 2.4 refuses."""
    interpreter = pytest.importorskip("triton.runtime.interpreter")
    if importlib.metadata.version("triton").startswith("3.6."):
        patch_tensor = interpreter._patch_lang_tensor

        def patched(tensor, scope):
            patch_tensor(tensor, scope)
            scope.set_attr(tensor, "__index__", lambda self: self.handle.data.item())

        monkeypatch.setattr(interpreter, "_patch_lang_tensor", patched)
