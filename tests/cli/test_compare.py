from tests.made_up_runs import dense, save, together

SLEEPER = """
import time
import torch

def attention(q, k, v):
    began = time.perf_counter()
    out = torch.nn.functional.scaled_dot_product_attention(q, k, v)
    while time.perf_counter() - began < {seconds}:
        pass
    return out

attention.layout = "bhsd"
"""
SUITE = '[[sweep]]\ndtype = "fp32"\nseq_len = 16\nheads = 1\nhead_dim = 16\n'


def test_exit_codes_and_markdown(attncore, store):
    old, same, slow = (save(store, together(dense(), {"flash4": us})) for us in (100, 101, 110))
    passed = attncore("compare", old.id, same.path)
    assert passed.returncode == 0 and "No regression in 1 timed result." in passed.stdout
    failed = attncore("compare", old.id, slow.id, "--markdown")
    assert failed.returncode == 1
    assert "| `flash4` | 100 µs | 110 µs | +10.0% |" in failed.stdout
    assert attncore("compare", old.id, slow.id, "--threshold", 20).returncode == 0
    refused = attncore("compare", old.id, "nothing")
    assert refused.returncode == 2 and "unknown run 'nothing'" in refused.stderr


def test_a_kernel_that_really_got_slower(attncore, store, tmp_path):
    (tmp_path / "one.toml").write_text(SUITE)
    for seconds in (0.02, 0.08):
        (tmp_path / "mine.py").write_text(SLEEPER.format(seconds=seconds))
        options = ("--backend", "flash3", "--kernel", "mine.py:attention", "--device", "cpu")
        assert attncore("run", "one.toml", *options).returncode == 0
    new, old = store.list().runs[:2]
    result = attncore("compare", old.id, new.id)
    assert result.returncode == 1
    assert "Slower (1)" in result.stdout and "mine.attention" in result.stdout


def test_a_kernel_that_was_renamed_and_slowed(attncore, store):
    for label, own in {"main": {"mine.v1": 10}, "pr": {"mine.v2": 20}}.items():
        save(store, together(dense(), {"sdpa": 50} | own), label=label)
    lenient = attncore("compare", "main", "pr")
    assert lenient.returncode == 0 and "--as mine.v1=mine.v2" in lenient.stdout
    strict = attncore("compare", "main", "pr", "--strict")
    assert strict.returncode == 1 and "--strict: mine.v1: 1 missing" in strict.stdout
    paired = ("compare", "main", "pr", "--strict", "--as", "mine.v1=mine.v2")
    assert "Slower (1)" in attncore(*paired).stdout
    assert attncore(*paired, "--threshold", 200).returncode == 0
