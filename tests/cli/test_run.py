"""`attncore run`, `show` and `doctor`, as real commands."""

import pandas as pd
import pytest
import torch
from typer.testing import CliRunner

from attncore.cli import commands
from attncore.paths import APP_ROOT

SUITE = 'backends = ["sdpa-flash"]\n[[sweep]]\nseq_len = [24, 40]\nheads = 2\nhead_dim = 16\n'
KERNEL = """
import torch
def attention(q, k, v):
    print("called")
    out = torch.nn.functional.scaled_dot_product_attention(q, k, v)
    return out * {factor}
attention.layout = "bhsd"
"""


@pytest.fixture
def run(attncore, tmp_path):
    (tmp_path / "mine.toml").write_text(SUITE)
    return lambda *more: attncore("run", "mine.toml", "--device", "cpu", *more)


def test_quick_covers_every_workload_and_opens_in_plain_pandas(attncore, store):
    done = attncore("run", "quick", "--device", "cpu")
    assert done.returncode == 0, done.stderr
    frame = pd.read_parquet(store.find().path)
    timed = frame[frame["status"] == "ok"]
    assert set(timed["workload"]) == {"dense", "varlen", "decode", "video"}
    assert set(frame["status"]) == {"ok", "unavailable"}
    assert (timed[["device_us", "flops", "peak_bytes", "ceiling_tflops"]] > 0).all(axis=None)
    assert "65 results, 65 cached" in attncore("run", "quick", "--device", "cpu").stdout
    assert "dense bwd fp32 B1 S512 H4/2 D64 causal" in attncore("show").stdout


def test_an_edited_kernel_is_measured_again(run, store, tmp_path):
    for factor, code, status in (("1.0", 0, "ok"), ("1.1", 1, "wrong")):
        (tmp_path / "mine.py").write_text(KERNEL.format(factor=factor))
        done = run("--kernel", "mine.py:attention", "--only", "seq_len=24", "--label", factor)
        row = store.find().frame().iloc[-1]
        assert (done.returncode, row["status"], row["label"]) == (code, status, factor)
    assert "mine.attention: wrong" in done.stdout
    assert "called" in store.log_path(row["run_id"]).read_text()


def test_a_traceback_is_shown_whole_and_stored_without_paths(run, store, tmp_path):
    (tmp_path / "mine.py").write_text(KERNEL.format(factor="open(__file__ + '.missing')"))
    done = run("--kernel", "mine.py:attention")
    assert done.returncode == 1
    assert done.stderr.count(f'File "{tmp_path}/mine.py", line 6') == 1
    stored = store.find().frame().to_csv()
    assert "mine.py.missing" in stored
    assert str(tmp_path.parent) not in stored and str(APP_ROOT) not in stored


def test_once_makes_one_call_and_dry_run_none(run, store, tmp_path):
    (tmp_path / "mine.py").write_text(KERNEL.format(factor=1))
    once = run("--kernel", "mine.py:attention", "--only", "seq_len=40", "--once")
    assert (once.returncode, once.stdout.splitlines().count("called")) == (0, 1)
    assert "2 cases, 2 results, 0 cached" in run("--dry-run").stdout
    assert not store.root.exists()


def test_real_tensors_set_the_shapes(run, store, tmp_path):
    for name in ("query", "key", "value"):
        torch.save(torch.randn(2, 50, 3, 8).bfloat16(), tmp_path / f"{name}.pt")
    assert run("--tensors", ".").returncode == 0
    (row,) = store.find().frame().to_dict("records")
    assert (row["seq_len"], row["heads_q"], row["dtype"], row["inputs"]) == (50, 3, "bf16", "real")


def test_real_video_tensors_stand_in_for_heads_and_show_what_a_window_loses(
    attncore, store, tmp_path
):
    torch.manual_seed(0)
    q, k, v = torch.randn(3, 1, 2, 30, 8)
    for name, x in {"query": q, "key": k, "value": v}.items():
        torch.save(x, tmp_path / f"{name}.pt")
    sweep = 'workload = "video"\ncanvas = "1x1x30"\ntile = "1x1x8"\ntile_window = "1x1x1"'
    (tmp_path / "video.toml").write_text(f"[[sweep]]\n{sweep}")
    options = ("--backend=naive", "--device=cpu", "--tensors=.", "--tensors-layout=bhsd")
    done = attncore("run", "video.toml", *options)
    sparse, full = store.find().frame().to_dict("records")
    tile = torch.arange(30) // 8
    attend = torch.nn.functional.scaled_dot_product_attention
    lost = attend(q, k, v, tile[:, None] == tile) - attend(q, k, v)
    assert sparse["full_attention_error"] == pytest.approx(
        float(lost.norm() / attend(q, k, v).norm()), 1e-4
    )
    assert pd.isna(full["full_attention_error"]) and "% from full attention" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "quik"], "did you mean 'quick'"),
        (["run", "bad.toml"], "heads: 6 query heads do not divide"),
        (["run", "absent.toml"], "cannot read absent.toml"),
        (["run", "quick", "--backend", "flash-2"], "did you mean 'flash2'"),
        (["run", "quick", "--only", "seqlen=3"], "did you mean 'seq_len'"),
        (["run", "quick", "--kernel", "absent.py:f"], "there is no file absent.py"),
        (["run", "quick", "--device", "gpu"], "must be cpu or cuda:N"),
        (["run", "quick", "--device", "cuda:63"], "there is no cuda:63"),
        (["show", "bad.toml"], "not a readable parquet file"),
    ],
)
def test_bad_input_is_one_message_and_exit_code_2(attncore, tmp_path, arguments, words):
    (tmp_path / "bad.toml").write_text(SUITE.replace("heads = 2", "heads = [6, 4]"))
    done = attncore(*arguments)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert words in done.stderr


def test_nothing_ok_is_exit_code_1(run):
    assert run("--backend", "flash2").returncode == 1


def test_doctor_says_what_is_missing_and_how_to_get_it(attncore):
    printed = attncore("doctor", "--device", "cpu").stdout
    states = {words[0]: words[1] for words in map(str.split, printed.splitlines()) if words[1:]}
    assert (states["naive"], states["flashinfer"]) == ("ready", "unavailable")
    assert "pip install flashinfer-python" in printed


def test_a_kernel_that_passed_no_case_fails_the_run(run, tmp_path):
    (tmp_path / "mine.py").write_text("def attention(q, k, v, page_table): ...")
    done = run("--kernel", "mine.py:attention", "--check-only")
    assert done.returncode == 1 and "mine.attention passed no case: 2 unsupported" in done.stdout


def test_a_suites_baseline_does_not_pass_for_the_backend_that_was_named(run, store, tmp_path):
    (tmp_path / "mine.toml").write_text(f'baseline = "sdpa"\n{SUITE}')
    done = run("--backend=flash2", "--check-only")
    assert "ok" in dict(store.find().statuses)
    assert done.returncode == 1 and "flash2 passed no case" in done.stdout


def test_once_fails_unless_it_called_every_kernel(store, tmp_path):
    (tmp_path / "mine.toml").write_text(SUITE)
    (tmp_path / "mine.py").write_text(
        "def good(q, k, v): return q\n"
        "def paged(q, k, v, page_table): return q\n"
        "def broken(q, k, v): return q.char().softmax(-1)\n"
    )

    def once(*names):
        kernels = [f"--kernel={tmp_path}/mine.py:{name}" for name in names]
        options = ["--once", "--device=cpu", f"--results={store.root}", *kernels]
        return CliRunner().invoke(commands, ["run", str(tmp_path / "mine.toml"), *options])

    assert (once("good").exit_code, once("good", "paged").exit_code) == (0, 1)
    assert isinstance(once("good", "broken").exception, NotImplementedError)


def test_strict_holds_only_what_was_asked_for(attncore, store):
    few = ("edge-cases", "--only=seq_len=97", "--only=phase=fwd", "--check-only", "--device=cpu")
    done = attncore("run", *few, "--strict", f"--kernel={APP_ROOT}/examples/chunked.py:attention")
    assert done.returncode == 0 and "unavailable" in dict(store.find().statuses)
    done = attncore("run", *few, "--strict", "--backend=sdpa", "--backend=flash2")
    assert done.returncode == 1 and "--strict: flash2 did not pass" in done.stdout


def test_an_ascii_terminal_gets_no_traceback(attncore_process, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    done = attncore_process("advise", "llama-3.1-8b", "--engine", "vllm")
    assert done.returncode == 0 and "1.00?" in done.stdout
