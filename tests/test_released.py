"""What programs and scripts may rely on. Entries are added here, and never changed or removed."""

import importlib
import inspect

import pytest
import typer

from attncore.advice.advise import advise
from attncore.advice.export import to_data
from attncore.advice.presets import PRESETS
from attncore.advice.steps import Usage
from attncore.backends.choice import choose_backend, choose_kernels
from attncore.cases.suite import built_in_suites
from attncore.cli import commands

REQUIRED, REPEATABLE = object(), object()
RESULTS = {"--results": None}
COMMANDS = {
    "run": {
        "suite": REQUIRED,
        "--backend": REPEATABLE,
        "--kernel": REPEATABLE,
        "--tensors": None,
        "--tensors-layout": None,
        "--only": REPEATABLE,
        "--label": "",
        "--check-only": False,
        "--once": False,
        "--device": "auto",
        "--timeout": 300,
        "--force": False,
        "--no-resume": False,
        "--dry-run": False,
        "--ray": None,
        "--strict": False,
    },
    "show": {"run": None},
    "export": {"run": None, "--out": REQUIRED},
    "import": {"file": REQUIRED, "--backend": "", "--device": ""},
    "compare": {
        "old": REQUIRED,
        "new": REQUIRED,
        "--threshold": None,
        "--drift": None,
        "--markdown": False,
        "--all": False,
        "--strict": False,
        "--as": REPEATABLE,
    },
    "advise": {
        "model": REQUIRED,
        "--tp": 1,
        "--tensor-parallel": 1,
        "--dtype": None,
        "--page-size": 16,
        "--context": REPEATABLE,
        "--batch": REPEATABLE,
        "--decode-batch": REPEATABLE,
        "--stage": REPEATABLE,
        "--backend": REPEATABLE,
        "--card": None,
        "--eager": False,
        "--snippets": False,
        "--out": None,
        "--measure": False,
        "--device": "auto",
        "--ray": None,
    },
    "capture": {
        "script": REQUIRED,
        "arguments": None,
        "--out": REQUIRED,
        "--save-tensors": None,
        "--layer": 0,
    },
    "doctor": {"--device": "auto"},
    "app": {"--port": None, "--host": "127.0.0.1", "--read-only": None, "--writable": None},
}
SIGNATURES = {
    "attncore.run": "suite, *, backends=(), kernels=(), tensors=None, only=(), label='', "
    "check_only=False, device='auto', timeout=300, force=False, ray=None, results=None",
    "attncore.check": "fn, suite='edge-cases', *, only=(), device='auto'",
    "attncore.capture": "*, save_tensors=None, layer=0",
    "attncore.load": "run=None, *, results=None",
    "attncore.kernels.paged_decode": "q, k_cache, v_cache, page_table, kv_lens, *, scale=None, "
    "window=None",
    "attncore.kernels.sliding_tile_attention": "q, k, v, *, canvas, tile, window, text_len=None, "
    "scale=None",
}
BACKENDS = """naive sdpa sdpa-math sdpa-flash sdpa-efficient sdpa-cudnn torch-varlen flex flash2
flash3 flash4 flashinfer flashinfer:tensor_cores=false sglang sglang:splits=8 cudnn-graph fastvideo
attncore"""
SUITES = "quick training gqa padded decode video flash3-paper llama-3-8b edge-cases"
ADVICE_KEYS = "attncore_version model tensor_parallel card clock notes recommendations choices"
RECOMMENDATION_KEYS = """purpose clock backend worst_loss worst_at most_plan_us_per_step steps
measured_steps worst_loss_by_backend"""
CHOICE_KEYS = """stage batch context window layers heads_q heads_kv head_dim dtype page_size case_id
measured backend backend_version note layer_us speedup_over_sdpa tied_with step_us token_us
plan_us_per_step layer_us_by_backend failed not_installed not_tried run_id measured_at snippet"""


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_keeps_its_arguments_flags_and_defaults(name):
    found = {}
    for parameter in typer.main.get_command(commands).commands[name].params:
        kind = REPEATABLE if parameter.multiple else parameter.default
        for spelling in (*parameter.opts, *parameter.secondary_opts):
            found[spelling] = REQUIRED if parameter.required else kind
    released = COMMANDS[name] | ({} if name == "capture" else RESULTS)
    assert {flag: found.get(flag, "missing") for flag in released} == released
    assert REQUIRED not in [found[flag] for flag in found.keys() - released.keys()]
    arguments = [flag for flag in released if not flag.startswith("-")]
    assert [flag for flag in found if not flag.startswith("-")][: len(arguments)] == arguments


def test_the_version_is_printed(attncore):
    assert attncore("--version").stdout.startswith("attncore 0.")


@pytest.mark.parametrize("name", SIGNATURES)
def test_a_function_keeps_its_arguments_and_defaults(name):
    module_name, _, function = name.rpartition(".")
    module = importlib.import_module(module_name)
    assert function in module.__all__
    released = inspect.signature(eval(f"lambda {SIGNATURES[name]}: None")).parameters
    found = inspect.signature(getattr(module, function)).parameters
    for argument in released.values():
        assert found[argument.name].replace(annotation=argument.annotation) == argument
    by_position = [a.name for a in released.values() if a.kind is a.POSITIONAL_OR_KEYWORD]
    assert list(found)[: len(by_position)] == by_position
    assert all(found[new].default is not inspect.Parameter.empty for new in found.keys() - released)


def test_backends_and_suites_keep_their_names():
    assert [choose_backend(name).name for name in BACKENDS.split()] == BACKENDS.split()
    assert set(SUITES.split()) <= set(built_in_suites())


def test_kernels_keep_their_forms_and_names(tmp_path):
    (tmp_path / "mine.py").touch()
    names = {
        f"{tmp_path}/mine.py:f": "mine.f",
        f"{tmp_path}/mine.py:f:n=1,2": "mine.f:n=1 mine.f:n=2",
        "my.ops:f": "my.ops.f",
        "my.ops:f:b=True:a=None,0.5": "my.ops.f:a=none,b=true my.ops.f:a=0.5,b=true",
    }
    assert {text: " ".join(k.name for k in choose_kernels(text)) for text in names} == names


def test_the_advice_keeps_its_keys(store):
    data = to_data(advise(PRESETS["llama-3-8b"], Usage(), store.list().runs))
    assert set(ADVICE_KEYS.split()) <= data.keys()
    assert len(data["recommendations"]) == 3 and len(data["choices"]) == 12
    assert all(set(RECOMMENDATION_KEYS.split()) <= pick.keys() for pick in data["recommendations"])
    assert all(set(CHOICE_KEYS.split()) <= choice.keys() for choice in data["choices"])
