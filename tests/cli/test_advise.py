import json

import pytest

from attncore.traffic.logs import load_traffic
from tests.advice.made_up import measure, question

CONFIG = {"n_embd": 64, "n_head": 4, "n_layer": 3}
TINY = ("tiny.json", "--tp", 2, "--context", 32, "--batch", 2, "--dtype", "fp32")


def test_nothing_is_claimed_until_it_is_measured(attncore, tmp_path):
    (tmp_path / "tiny.json").write_text(json.dumps(CONFIG))
    before = attncore("advise", *TINY)
    assert before.returncode == 0 and "µs" not in before.stdout
    assert all(said in before.stdout for said in ("3 of 3 cases", "--measure"))

    backends = ("--backend", "naive", "--backend", "sdpa-flash", "--device", "cpu")
    after = attncore("advise", *TINY, *backends, "--measure", "--out", "choices.json")
    assert after.returncode == 0 and "ot measured" not in after.stdout
    assert "say nothing about a GPU" in after.stdout and "import torch" in after.stdout
    choices = json.loads((tmp_path / "choices.json").read_text())["choices"]
    assert [choice["stage"] for choice in choices] == ["training", "prefill", "decode"]
    for choice in choices:
        assert choice["backend"] in ("naive", "sdpa-flash") and choice["speedup_over_sdpa"] > 0
        assert (choice["heads_q"], choice["step_us"]) == (2, pytest.approx(3 * choice["layer_us"]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["config.json"], "cannot read config.json"),
        (["llama-3-8b", "--backend", "flash5"], "unknown backend 'flash5'"),
        (["llama-3-8b", "--out", "choices.csv"], "must end in .json"),
        (["llama-3-8b", "--engine", "vllm", "--measure", "--device", "cpu"], "need an NVIDIA GPU"),
        (["wan2.1-14b", "--resolution", "832x480", "--frames", "80"], "such as 77 or 81"),
        (["llama-3-8b", "--traffic", "chats"], "did you mean 'chat'"),
    ],
)
def test_bad_input(attncore, arguments, message):
    result = attncore("advise", *arguments)
    assert result.returncode == 2 and message in result.stderr and "Traceback" not in result.stderr


def test_a_captured_suite_is_measured_and_advised_on(attncore, tmp_path):
    (tmp_path / "calls.toml").write_text(
        '[capture]\nthrough = {sdpa = 6}\n[[sweep]]\ndtype = "fp32"\nheads = 2\nhead_dim = 16\n'
        "seq_len = 32\ncalls = 6\n"
    )
    options = ("--engine", "transformers", "--backend", "naive", "--device", "cpu", "--measure")
    result = attncore("advise", "calls.toml", *options, "--out", "advice.json")
    assert result.returncode == 0 and "This program in transformers" in result.stdout
    data = json.loads((tmp_path / "advice.json").read_text())
    [pick], [choice] = data["recommendations"], data["choices"]
    assert pick["setting"] in ('attn_implementation="sdpa"', 'attn_implementation="eager"')
    default_us = 6 * choice["layer_us_by_backend"]["sdpa"]
    assert pick["step_times"][0]["default_us"] == pytest.approx(default_us)


def test_the_setting_for_a_table_of_traffic_comes_first(attncore, store, tmp_path):
    (tmp_path / "lengths.csv").write_text("input_len,output_len\n900,40\n50,300\n")
    asked = question("deepseek-v3", traffic=load_traffic(str(tmp_path / "lengths.csv")))
    measure(store, asked, lambda case, name: name == "flashmla" and 50)
    result = attncore("advise", "deepseek-v3", "--engine", "vLLM", "--traffic", "lengths.csv")
    before, _, after = result.stdout.partition("--attention-backend FLASHMLA\n")
    assert "µs" not in before and "the 2 requests in lengths.csv" in after


def test_a_cached_prefix_changes_the_steps(attncore, store, tmp_path):
    (tmp_path / "cached.csv").write_text("prompt,output,cached\n5000,200,4500\n")
    (tmp_path / "plain.csv").write_text("prompt,output\n5000,200\n")
    cached, plain = (
        question(traffic=load_traffic(str(tmp_path / name))) for name in ("cached.csv", "plain.csv")
    )
    assert cached.subject_id != plain.subject_id
    measure(store, cached)
    command = ("advise", cached.model.name, "--engine", "vllm", "--traffic", "cached.csv")
    attncore(*command, "--out", "advice.json")
    data = json.loads((tmp_path / "advice.json").read_text())
    figures = {"requests": 1, "mean_prompt": 5000, "mean_output": 200, "cached_share": 0.9}
    assert data["traffic"].items() >= figures.items()
    assert data["recommendations"][0]["setting"]
    assert max(case.seq_len for case in cached.plan.cases) == 500


def test_a_machine_with_no_gpu_gets_the_command_to_take_to_one(attncore, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    said = attncore("advise", "llama-3.3-70b", "--engine", "vllm", "--tp", 2).stdout
    elsewhere, *answered = (line for line in said.splitlines() if line.startswith("  attncore "))
    assert elsewhere == "  attncore advise llama-3.3-70b --engine=vllm --tp=2 --measure"
    assert said.count("--measure") == 1
    assert answered and not any("--tp 2" in line for line in answered)
