"""ATTNCORE against vLLM's default, in a real engine with a small real model.

attncore must be installed beside vLLM. $ATTNCORE_SMALL_MODEL may name a folder with the model.
"""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not find_spec("vllm"), reason="needs vLLM")]
ROUNDING = 0.05  # of a log-probability, after 30 layers in fp16


def model_folder(folder, window):
    """With a window it is loaded as a Mistral, whose weights have the same names."""
    from huggingface_hub import snapshot_download

    source = os.environ.get("ATTNCORE_SMALL_MODEL") or snapshot_download(
        "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "*.safetensors"]
    )
    folder.mkdir()
    for file in Path(source).glob("*.*"):
        if file.name != "config.json":
            (folder / file.name).symlink_to(file)
    config = json.loads(Path(source, "config.json").read_text())
    if window:
        config |= {"model_type": "mistral", "architectures": ["MistralForCausalLM"]}
    (folder / "config.json").write_text(json.dumps(config | {"sliding_window": window}))
    return folder


@pytest.mark.parametrize("window", [None, 100])
def test_greedy_tokens_and_log_probabilities_agree_with_the_default(tmp_path, window):
    model, script = (
        model_folder(tmp_path / "model", window),
        Path(__file__).with_name("generate_in_vllm.py"),
    )
    files = {backend: tmp_path / f"{backend}.json" for backend in ("FLASH_ATTN", "ATTNCORE")}
    engines = [
        subprocess.Popen([sys.executable, "-P", script, model, *pair]) for pair in files.items()
    ]
    assert [engine.wait() for engine in engines] == [0, 0]
    default, ours = (json.loads(file.read_text()) for file in files.values())

    at_start, at_end = ours["shapes"]
    assert default["shapes"] == [0, 0] and at_end == at_start > 0
    assert max(answer["cached"] for answer in ours["answers"]) > 256
    compared, differences = 0, []
    for expected, found in zip(default["answers"], ours["answers"], strict=True):
        for n, (token, own) in enumerate(zip(expected["tokens"], found["tokens"], strict=True)):
            wanted = expected["logprobs"][n]
            differences += [
                abs(found["logprobs"][n][str(t)] - wanted[str(t)]) for t in (token, own)
            ]
            compared += 1
            if own != token:  # two tokens tied, and the texts part here
                assert wanted[str(token)] - wanted[str(own)] < ROUNDING
                break
    total = sum(len(answer["tokens"]) for answer in default["answers"])
    print(
        f"{compared} of {total} tokens compared; the largest difference is {max(differences):.4f}"
    )
    assert max(differences) < ROUNDING and compared > total / 2
