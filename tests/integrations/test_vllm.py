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
FP16 = {"dtype": "float16"}
NGRAM = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_min": 1}
NGRAM |= {"prompt_lookup_max": 3}
# Each has a window, the engine's options, and the rounding of a log-probability after 30 layers.
# On an FP8 cache the default also rounds Q, and we do not.
SETUPS = {
    "plain": (None, FP16, 0.05),
    "window": (100, FP16, 0.05),
    "speculative": (None, FP16 | {"speculative_config": NGRAM}, 0.05),
    "fp8": (None, {"dtype": "bfloat16", "kv_cache_dtype": "fp8"}, 1.0),
}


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


@pytest.mark.parametrize("setup", SETUPS)
def test_greedy_tokens_and_log_probabilities_agree_with_the_default(tmp_path, setup):
    window, options, rounding = SETUPS[setup]
    script = Path(__file__).with_name("generate_in_vllm.py")
    command = [sys.executable, "-P", script, model_folder(tmp_path / "model", window)]
    files = {backend: tmp_path / f"{backend}.json" for backend in ("FLASH_ATTN", "ATTNCORE")}
    engines = [subprocess.Popen([*command, json.dumps(options), *pair]) for pair in files.items()]
    assert [engine.wait() for engine in engines] == [0, 0]
    default, ours = (json.loads(file.read_text()) for file in files.values())

    at_start, at_end = ours["binaries"]
    assert at_end == at_start and at_start["attend"] and at_start["attend_gluon"]
    assert not any(default["binaries"][1].values())
    # The drafts of many requests fill a step, and leave no room for a prefill.
    assert ours["mixed_steps"] or setup == "speculative"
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
                assert wanted[str(token)] - wanted[str(own)] < rounding
                break
    total = sum(len(answer["tokens"]) for answer in default["answers"])
    print(
        f"{compared} of {total} tokens compared; the largest difference is {max(differences):.4f}"
    )
    # Logits in bf16 often tie, so those texts part sooner.
    least_share = 0.1 if options["dtype"] == "bfloat16" else 0.5
    assert max(differences) < rounding and compared > least_share * total
