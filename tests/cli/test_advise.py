import json

import pytest

CONFIG = {"n_embd": 64, "n_head": 4, "n_layer": 3, "attn_logit_softcapping": 30}
TINY = ("tiny.json", "--tp", 2, "--context", 32, "--batch", 2, "--dtype", "fp32")


def test_nothing_is_claimed_until_it_is_measured(attncore, tmp_path):
    (tmp_path / "tiny.json").write_text(json.dumps(CONFIG))
    before = attncore("advise", *TINY)
    assert before.returncode == 0 and "µs" not in before.stdout
    assert all(said in before.stdout for said in ("3 of 3 cases", "--measure", "softcap"))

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
    ],
)
def test_bad_input(attncore, arguments, message):
    result = attncore("advise", *arguments)
    assert result.returncode == 2 and message in result.stderr and "Traceback" not in result.stderr
