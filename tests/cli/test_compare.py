import pytest
from typer.testing import CliRunner

from attncore.cli import commands
from attncore.errors import InputError
from attncore.store.writer import RunWriter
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
        options = ("--backend", "flash2", "--kernel", "mine.py:attention", "--device", "cpu")
        assert attncore("run", "one.toml", *options).returncode == 0
    new, old = store.list().runs[:2]
    result = attncore("compare", old.id, new.id)
    assert result.returncode == 1
    assert "Slower (1)" in result.stdout and "mine.attention" in result.stdout


def test_a_kernel_that_was_renamed_and_slowed(attncore, store):
    for label, own in {"main": {"mine.v1": 10}, "pr": {"mine.v2": 20}}.items():
        save(store, together(dense(), {"sdpa": 50} | own), label=label)
    unpaired = attncore("compare", "main", "pr")
    assert unpaired.returncode == 1 and "--as mine.v1=mine.v2" in unpaired.stdout
    assert "No regression" not in unpaired.stdout
    strict = attncore("compare", "main", "pr", "--strict")
    assert strict.returncode == 1 and "--strict: mine.v1: 1 missing" in strict.stdout
    paired = ("compare", "main", "pr", "--strict", "--as", "mine.v1=mine.v2")
    assert "Slower (1)" in attncore(*paired).stdout
    assert attncore(*paired, "--threshold", 200).returncode == 0


def compare(store, *arguments):
    return CliRunner().invoke(commands, ["compare", *arguments, f"--results={store.root}"])


@pytest.mark.parametrize("more", [(), ("--markdown",)])
@pytest.mark.parametrize(
    ("new", "finished", "words"),
    [
        ({"sdpa": "ok", "my.f": "ok"}, True, "No times were compared"),
        ({"sdpa": 50, "my.f": 10}, False, "The new run is unfinished"),
        ({"sdpa": 50}, True, "passed in the old run, and is missing from the new one"),
    ],
)
def test_what_was_not_compared_does_not_pass(store, new, finished, words, more):
    old = save(store, together(dense(), {"sdpa": 50, "my.f": 10}))
    writer = RunWriter(store, "made-up", {"label": "new"})
    writer.append(together(dense(), new))
    if finished:
        writer.finish()
    writer.close()
    done = compare(store, old.id, "new", *more)
    assert done.exit_code == 1 and words in done.stdout and "No regression" not in done.stdout


def test_fewer_cases_pass_unless_a_kernel_has_none_left(store):
    both = {"sdpa": 50, "my.f": 10}
    old = save(store, together(dense(1), both | {"my.g": "wrong"}), together(dense(2), both))
    fewer = save(store, together(dense(1), both))
    elsewhere = save(store, together(dense(1), {"sdpa": 50}), together(dense(3), both))
    assert [compare(store, old.id, new.id).exit_code for new in (fewer, elsewhere)] == [0, 1]


def test_an_empty_name_is_not_taken_for_the_newest_run(store):
    old, _ = (save(store, together(dense(), {"sdpa": 50})) for _ in range(2))
    assert isinstance(compare(store, old.id, "").exception, InputError)
