"""Puts every setting that advice can print to its engine, on a pretended card."""

import json
import os
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

from attncore.advice.question import Question, ask
from attncore.advice.scenario import Setting
from attncore.models.presets import PRESETS
from attncore.traffic.mixes import MIXES
from attncore.traffic.usage import Usage
from tests.engines.configs import config_of
from tests.engines.pretend import CARDS

DECODERS = [model for model in PRESETS.values() if model.causal]
# These are also tried with other pages, and on speculative traffic.
_IN_DEPTH = (
    "llama-3.1-8b",
    "glm-5",
    "deepseek-v3",
    "gpt-oss-20b",
    "gemma-4",
    "qwen3.5",
    "nemotron",
)
_DRAFTS = """--speculative-algorithm EAGLE --speculative-eagle-topk 1
    --speculative-num-steps 3 --speculative-num-draft-tokens 4"""
_ATTENTION_FLAGS = ("backend", "attention-config", "attention-mode")


@dataclass(frozen=True)
class Outcome:
    question: Question
    setting: Setting
    theirs: dict  # what the engine makes of its flags
    unset: dict | None  # for the default: the same, without the flags that choose attention

    def __str__(self):
        flags = self.setting.flags
        unset = f"; with nothing set: {self.unset}" if self.unset else ""
        ours = self.setting.refusal or "accepted"
        return f"{self.question.model.name} {flags}; we: {ours}; it: {self.theirs}{unset}"


def assert_all(outcomes, agrees):
    """Fails with a line for each outcome that does not agree."""
    differences = [str(each) for each in outcomes if not agrees(each)]
    assert not differences, "\n".join(differences)


def questions(engine, arch):
    card = CARDS[arch]
    for model in DECODERS:
        usages = [Usage(kv_dtype=cache) for cache in ("auto", "fp8")]
        if model.name.startswith(_IN_DEPTH):
            usages += [Usage(page_size=size) for size in (1, 16, 32, 48, 128, 256)]
            usages += [Usage(page_size=size, kv_dtype="fp8") for size in (32, 128)]
            usages += [Usage(traffic=MIXES["speculative"])]
        for usage in usages:
            yield ask(model, engine, usage).on_card(card.name, card.gib * 2**30)


def outcomes(engine, arch, folder):
    tried, requests = [], []
    for question in questions(engine, arch):
        model = folder / question.model.name
        model.mkdir(exist_ok=True)
        (model / "config.json").write_text(config_of(question.model))
        degree = question.deployment.tensor_parallel
        request = {"folder": str(model), "layers": _layers(question.model, degree)}
        deployed = ["--tensor-parallel-size", str(degree)]
        if engine == "sglang" and question.deployment.speculative:  # its defaults depend on that
            deployed += [*_DRAFTS.split(), "--speculative-draft-model-path", str(model)]
        for setting in question.settings(question.plan.scenarios[0], arch):
            tried.append((question, setting))
            for text in (setting.flags, _unset(setting.flags))[: 1 + setting.is_default]:
                requests.append(request | {"flags": [*shlex.split(text), *deployed]})
    answers = iter(_ask_engine(engine, arch, requests, folder))
    return [
        Outcome(question, setting, next(answers), next(answers) if setting.is_default else None)
        for question, setting in tried
    ]


def _unset(flags):
    each = flags.split("--")
    return "--".join(flag for flag in each if not any(word in flag for word in _ATTENTION_FLAGS))


def _layers(model, degree):
    return [
        {name: getattr(layer, name) for name in ("head_dim", "window", "softcap", "sinks", "top_k")}
        | {"heads": layer.heads_per_gpu(degree), "latent": layer.latent and layer.latent.head_dim}
        for layer in model.layers
    ]


def _ask_engine(engine, arch, requests, folder):
    file = folder / "requests.json"
    file.write_text(json.dumps(requests))
    script = Path(__file__).with_name(f"in_{engine}.py")
    quiet = dict.fromkeys(("HF_HUB_OFFLINE", "VLLM_NO_USAGE_STATS"), "1")
    environment = os.environ | quiet | {"CUDA_VISIBLE_DEVICES": "", "HOME": str(folder)}
    environment.pop("TRITON_INTERPRET", None)
    command = [os.environ["ATTNCORE_ENGINES_PYTHON"], script, str(arch), file]
    subprocess.run(command, env=environment, check=True)
    return json.loads(file.read_text())
