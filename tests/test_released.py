"""What programs and scripts may rely on. An entry changes only with a step in CHANGELOG.md."""

import importlib
import inspect
import json

import pytest
import typer

from attncore import advise
from attncore.advice.engines import ENGINES
from attncore.backends.choice import choose_backend, choose_kernels
from attncore.cases.suite import built_in_suites
from attncore.cli import commands
from attncore.errors import InputError
from attncore.models import captured
from attncore.models.presets import PRESETS
from attncore.report.advice_json import advice_json
from attncore.traffic.mixes import MIXES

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
    "import": {
        "file": REQUIRED,
        "--backend": "",
        "--device": "",
        "--set": REPEATABLE,
        "--column": REPEATABLE,
        "--ignore": REPEATABLE,
        "--dry-run": False,
    },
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
        "--engine": None,
        "--traffic": None,
        "--kv-dtype": None,
        "--tp": None,
        "--tensor-parallel": None,
        "--dtype": None,
        "--page-size": None,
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
        "--verify": False,
        "--engine-python": None,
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
    "attncore.advise": "model, *, engine=None, traffic=None, tp=None, dtype=None, kv_dtype=None, "
    "page_size=None, contexts=(), batches=(), decode_batches=(), stages=(), backends=(), "
    "card=None, eager=False, measure=False, verify=False, engine_python=None, device='auto', "
    "ray=None, results=None",
    "attncore.load": "run=None, *, results=None",
    "attncore.kernels.paged_decode": "q, k_cache, v_cache, page_table, kv_lens, *, scale=None, "
    "window=None, softcap=None, sinks=None, k_scale=1.0, v_scale=1.0, out=None, "
    "return_lse=False, batch_invariant=False, append=None",
    "attncore.kernels.paged_attention": "q, k_cache, v_cache, page_table, kv_lens, cu_seqlens_q, "
    "*, max_seqlen_q=None, scale=None, window=None, softcap=None, sinks=None, k_scale=1.0, "
    "v_scale=1.0, out=None, return_lse=False, batch_invariant=False",
    "attncore.kernels.paged_mla": "q, cache, page_table, kv_lens, *, scale, indices=None, "
    "out=None, return_lse=False, batch_invariant=False",
    "attncore.kernels.sliding_tile_attention": "q, k, v, *, canvas, tile, window, text_len=None, "
    "scale=None",
    "attncore.kernels.tile_order": "canvas, tile, *, device=None",
    "attncore.integrations.diffusers.use_sliding_tiles": "pipe, *, window, tile=(6, 8, 8)",
}
BACKENDS = """naive sdpa sdpa-math sdpa-flash sdpa-efficient sdpa-cudnn torch-varlen flex flash2
flash4 flashinfer flashinfer:tensor_cores=false sglang sglang:splits=8 cudnn-graph fastvideo
attncore"""
SUITES = "quick training gqa padded decode video flash3-paper llama-3-8b edge-cases"
ENGINE_NAMES = "vllm sglang transformers diffusers pytorch"
TRAFFIC_NAMES = "chat long-context speculative"
PRESET_NAMES = """llama-3-8b llama-3.1-8b llama-3.1-405b llama-3.2-1b llama-3.2-3b llama-3.3-70b
llama-4-scout qwen2.5-7b qwen2.5-32b qwen2.5-72b qwen3-0.6b qwen3-4b qwen3-8b qwen3-14b qwen3-32b
qwen3-30b-a3b qwen3-235b-a22b qwen3.5-27b deepseek-v3 kimi-k2 gpt-oss-120b minimax-m2.5
nemotron-3-nano mistral-7b-v0.1 mistral-7b-v0.3 mistral-large-2 mixtral-8x7b mixtral-8x22b
gemma-2-9b gemma-2-27b gemma-3-1b gemma-3-4b gemma-3-12b gemma-3-27b gemma-4-26b bert-base
bert-large modernbert-base flux hunyuanvideo wan2.1-1.3b wan2.1-14b wan2.2-14b"""
ADVICE_KEYS = """attncore_version model tensor_parallel card clock notes recommendations choices
engine engine_version traffic estimated cautions measured_settings"""
RECOMMENDATION_KEYS = """purpose clock backend most_plan_us_per_step steps
measured_steps headline summary setting setting_name default keep_default gain
gpu_time_saved tied_with settings step_times"""
CHOICE_KEYS = """stage batch context window layers heads_q heads_kv head_dim dtype page_size case_id
measured backend backend_version note layer_us speedup_over_sdpa tied_with step_us token_us
plan_us_per_step layer_us_by_backend failed not_installed not_tried run_id measured_at snippet
name skewed chunk cross_keys mla kv_dtype"""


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


def test_the_version_is_printed(attncore_process):
    assert attncore_process("--version").stdout.startswith("attncore 0.")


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


def test_flash3_points_to_the_backend_that_measures_it():
    with pytest.raises(InputError, match="measured as vllm-flash"):
        choose_backend("flash3")


def test_engines_traffic_and_presets_keep_their_names():
    assert set(ENGINE_NAMES.split()) <= ENGINES.keys()
    assert set(TRAFFIC_NAMES.split()) <= MIXES.keys()
    assert set(PRESET_NAMES.split()) <= PRESETS.keys()


def test_a_captured_suite_keeps_its_form():
    found = captured.parse(
        b'[capture]\ndevice = "cpu"\ngpu_share = 0.25\nthrough = {sdpa = 6}\nnotes = ["a note"]\n'
        b"[[sweep]]\nseq_len = 8\nheads = 2\nhead_dim = 16\ncalls = 6\n",
        "calls.toml",
    )
    assert (found.device, found.gpu_share, found.through) == ("cpu", 0.25, {"sdpa": 6})
    assert (found.notes, list(found.calls.values())) == (("a note",), [6])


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
    data = json.loads(advice_json(advise("llama-3-8b", results=store.root)))
    assert set(ADVICE_KEYS.split()) <= data.keys()
    assert len(data["recommendations"]) == 3 and len(data["choices"]) == 12
    assert all(set(RECOMMENDATION_KEYS.split()) <= pick.keys() for pick in data["recommendations"])
    assert all(set(CHOICE_KEYS.split()) <= choice.keys() for choice in data["choices"])
