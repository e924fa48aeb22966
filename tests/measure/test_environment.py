import pytest

from attncore.errors import InputError
from attncore.measure import environment


@pytest.mark.parametrize(("listed", "others"), [(0, None), (1, 0), (3, 2)])
def test_a_driver_that_hides_processes_does_not_vouch_for_the_card(monkeypatch, listed, others):
    monkeypatch.setattr(environment, "_card", object)
    monkeypatch.setattr("pynvml.nvmlDeviceGetComputeRunningProcesses", lambda _: [0] * listed)
    assert environment.other_processes() == others


@pytest.mark.parametrize(
    ("built_for", "words"),
    [
        (
            "13.0",
            "driver 550.54 goes up to CUDA 12. Upgrade the driver to 580 or later, or install",
        ),
        (None, "it is a CPU build: install one for CUDA 12"),
    ],
)
def test_a_card_that_torch_cannot_use_is_named_with_the_remedy(monkeypatch, built_for, words):
    driver = {
        "nvmlInit": None,
        "nvmlDeviceGetHandleByIndex": object(),
        "nvmlDeviceGetName": "NVIDIA A100",
        "nvmlSystemGetDriverVersion": "550.54",
        "nvmlSystemGetCudaDriverVersion": 12040,
    }
    for function, answer in driver.items():
        monkeypatch.setattr(f"pynvml.{function}", lambda *_, answer=answer: answer)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("torch.version.cuda", built_for)
    assert "NVIDIA A100" in environment.unused_gpu() and words in environment.unused_gpu()
    with pytest.raises(InputError, match=words):
        environment.open_device("cuda:0")


def test_rocm_is_refused_plainly(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    monkeypatch.setattr("torch.version.hip", "7.0")
    with pytest.raises(InputError, match="for ROCm"):
        environment.open_device("auto")
    assert environment.open_device("cpu").type == "cpu"


def test_a_cudnn_clash_does_not_stop_the_tool(monkeypatch):
    def clash():
        raise RuntimeError("cuDNN version incompatibility")

    monkeypatch.setattr("torch.backends.cudnn.version", clash)
    assert environment._cudnn_version() is None
