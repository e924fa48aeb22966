import signal
import sys

import pytest
from typer.testing import CliRunner

from attncore.cases.build import given_fields
from attncore.cases.suite import load_suite
from attncore.cli import commands
from attncore.errors import InputError
from attncore.models import captured

ATTENDS = """
import os, sys, torch
torch.nn.functional.scaled_dot_product_attention(*torch.randn(3, 1, 2, 8, 16))
"""
EMBEDS = """
import sys
assert not {"torch", "numpy"} & set(sys.modules), "the script can still set their variables"
from transformers import AutoModel, AutoTokenizer

name = "sentence-transformers/all-MiniLM-L6-v2"
texts = AutoTokenizer.from_pretrained(name)(sys.argv[1:], padding=True, return_tensors="pt")
AutoModel.from_pretrained(name)(**texts)
print(*texts.attention_mask.sum(1).tolist())
"""


@pytest.fixture
def capture(tmp_path, monkeypatch):
    """Runs the command on a script, in this process."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", list(sys.argv))
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(script, *arguments, out="calls.toml"):
        (tmp_path / "train.py").write_text(script)
        words = ["capture", "--out", out, "train.py", *arguments]
        return CliRunner().invoke(commands, words, catch_exceptions=False)

    return run


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_a_real_model_is_captured_and_its_suite_runs(attncore_process, tmp_path, measure):
    pytest.importorskip("transformers")
    (tmp_path / "embed.py").write_text(EMBEDS)
    done = attncore_process(
        "capture", "--out", "calls.toml", "embed.py", "Hello", "A longer text than it"
    )
    assert done.returncode == 0, done.stderr
    found = captured.read(tmp_path / "calls.toml")
    ((case, calls),) = found.calls.items()
    assert (calls, case.heads, case.head_dim, case.causal) == (6, (12, 12), 32, False)
    assert case.lengths == tuple(map(int, done.stdout.split())) and case.padded
    assert (found.through, found.device, found.gpu_share) == ({"transformers:sdpa": 6}, "cpu", None)
    assert load_suite(tmp_path / "calls.toml").cases() == [case]
    assert [row["status"] for row in measure("sdpa", **given_fields(case))] == ["ok"]


@pytest.mark.parametrize(
    ("ending", "code", "said"),
    [
        ("os.mkdir('elsewhere'); os.chdir('elsewhere')", 0, "1 call  dense"),
        ("sys.exit(7)", 7, "Saved calls.toml"),
        ("sys.exit('no data')", 1, "no data"),
        ("raise EOFError('no data')", 1, "EOFError: no data"),
        ("raise KeyboardInterrupt", 130, "KeyboardInterrupt"),
    ],
)
def test_however_the_script_ends_its_calls_and_code_are_kept(ending, code, said, capture, tmp_path):
    result = capture(ATTENDS + ending)
    assert result.exit_code == code and said in result.stderr and "runpy" not in result.stderr
    assert list(captured.read(tmp_path / "calls.toml").calls.values()) == [1]


def test_sigterm_ends_a_script_and_keeps_its_calls(attncore_process, tmp_path):
    ending = "import signal\nsignal.raise_signal(signal.SIGTERM)\nsys.exit(5)"
    (tmp_path / "train.py").write_text(ATTENDS + ending)
    assert attncore_process("capture", "--out", "calls.toml", "train.py").returncode == 143
    assert list(captured.read(tmp_path / "calls.toml").calls.values()) == [1]


@pytest.fixture
def default_signals():
    """As a new process has them. Under nohup, a hang-up is ignored."""
    before = {n: signal.signal(n, signal.SIG_DFL) for n in (signal.SIGTERM, signal.SIGHUP)}
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


def test_a_scripts_own_handler_of_sigterm_decides(capture, tmp_path, default_signals):
    handler = "old = signal.signal(signal.SIGTERM, lambda *given: old(*given))"
    ending = f"import signal\n{handler}\nsignal.raise_signal(signal.SIGTERM)\nsys.exit(5)"
    assert capture(ATTENDS + ending).exit_code == 5
    assert list(captured.read(tmp_path / "calls.toml").calls.values()) == [1]


def test_a_hang_up_keeps_the_calls(capture, tmp_path, default_signals):
    ending = "import signal\nsignal.getsignal(signal.SIGHUP)(signal.SIGHUP, None)"
    assert capture(ATTENDS + ending).exit_code == 129
    assert list(captured.read(tmp_path / "calls.toml").calls.values()) == [1]


def test_only_the_last_rank_lists_the_calls_and_one_without_any_succeeds(
    capture, tmp_path, monkeypatch
):
    monkeypatch.setenv("WORLD_SIZE", "3")
    results = []
    for rank, script in enumerate(["", ATTENDS, ATTENDS.replace("8, 16", "64, 16")]):
        monkeypatch.setenv("RANK", str(rank))
        results.append(capture(script))
    assert [result.exit_code for result in results] == [0, 0, 0]
    assert ["1 call  dense" in result.stderr for result in results] == [False, False, True]
    assert {case.seq_len for case in captured.read(tmp_path / "calls.toml").calls} == {8, 64}


def test_the_last_rank_fails_if_none_made_a_call(capture, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank, code in enumerate([0, 1]):
        monkeypatch.setenv("RANK", str(rank))
        assert capture("").exit_code == code


def test_the_script_gets_its_arguments_and_its_neighbours(capture, tmp_path):
    (tmp_path / "neighbour_of_train.py").touch()
    script = f"{ATTENDS}import neighbour_of_train\nprint(__name__, sys.argv[1:])"
    result = capture(script, "--out", "a b", "--help")
    assert result.stdout == "__main__ ['--out', 'a b', '--help']\n"


@pytest.mark.parametrize(("script", "code"), [("", 1), ("raise SystemExit(3)", 3)])
def test_with_no_calls_an_earlier_file_is_kept(script, code, capture, tmp_path):
    (tmp_path / "calls.toml").write_text("earlier")
    result = capture(script)
    assert result.exit_code == code and "no attention call was seen" in result.stderr
    assert (tmp_path / "calls.toml").read_text() == "earlier"


@pytest.mark.parametrize(
    ("out", "words"), [("train.py", "ends in .toml"), ("train.py/calls.toml", "cannot write in")]
)
def test_a_bad_path_is_refused_before_the_script_runs(out, words, capture, tmp_path):
    with pytest.raises(InputError, match=words):
        capture("open('ran', 'w').close()", out=out)
    assert not (tmp_path / "ran").exists()
