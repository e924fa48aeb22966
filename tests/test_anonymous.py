"""Stored results name no folder, host or user."""

import shlex
from unittest.mock import MagicMock

import pytest

from attncore.backends.choice import choose_kernel, choose_kernels, choose_named
from attncore.cases.suite import load_suite
from attncore.exchange.export import export_runs
from attncore.jobs.ray import card as ray_card
from attncore.report.reproduce import reproduce_command
from attncore.store.writer import RunWriter
from tests.synthetic import result


@pytest.mark.parametrize(
    ("host", "user", "said", "stored"),
    [
        ("vm", "jo", "jo cannot reach vm:29500", "USER cannot reach HOST:29500"),
        ("vm", "root", "root@vm: no square root in nvml", "USER@HOST: no square root in nvml"),
        ("box7.lab.example", "ada", "box7:41:41 [0] NCCL WARN", "HOST:41:41 [0] NCCL WARN"),
        ("box7", "ada", "no route to box7.lab.example.", "no route to HOST."),
        ("Box7", "ada", "Box7, box7 and box70", "HOST, HOST and box70"),
        ("box7", "ada", "torchinductor_ada is full", "torchinductor_USER is full"),
        ("box7", "ada", "ada@login.example refused q@k.T", "USER@HOST refused q@k.T"),
        ("box7", "ada", "adapt RTX 6000 Ada", "adapt RTX 6000 Ada"),
        ("box7", "ada", "file:///data/bob/k.cu ../../bob/k.cu", "file:.../k.cu .../k.cu"),
        ("box7", "ada", "see https://pytorch.org/docs/x", "see https://pytorch.org/docs/x"),
    ],
)
def test_error_text_is_stored_without_names(store, monkeypatch, host, user, said, stored):
    monkeypatch.setattr("platform.node", lambda: host)
    monkeypatch.setattr("getpass.getuser", lambda: user)
    writer = RunWriter(store, "mine", {})
    writer.append([result("a", None, "crashed", {"reason": said, "detail": said})])
    run = writer.finish()
    writer.close()
    assert run.frame().loc[0, ["reason", "detail"]].tolist() == [stored, stored]
    assert said == stored or said not in export_runs([run], "csv").decode()


@pytest.mark.parametrize(
    "value",
    [
        *("/data/secret/t.json", "~/secret/t.json", "../secret/t.json", "'/my secret/t.json'"),
        *("['/secret/a','/secret/t.json']", "-I/secret/t.json", "file:///secret/t.json"),
    ],
)
def test_a_series_is_named_without_the_folders_of_its_options(value):
    kernel = choose_kernel(f"ops:f:table={value}")
    assert "secret" not in kernel.name and "t.json" in kernel.name
    assert "secret" in str(kernel.spec.options["table"])


def test_files_of_one_name_are_two_series_and_other_text_is_kept():
    assert len({kernel.name for kernel in choose_kernels("ops:f:lib=/a/k.so,/b/k.so")}) == 2
    assert choose_kernel("ops:f:a=qk/pv:b=build/k.so").name == "ops.f:a=qk/pv,b=build/k.so"


def test_a_suite_may_name_a_series_by_its_whole_path():
    kernels = choose_kernels("ops:f:lib=/a/k.so,/b/k.so")
    assert choose_named("ops.f:lib=/b/k.so", kernels) == kernels[1]


def test_a_result_is_reproduced_with_the_file_in_another_folder(tmp_path):
    theirs, ours = (choose_kernel(f"ops:f:lib=/{folder}/k.so") for folder in ("secret", "here"))
    command = reproduce_command(result(theirs.name, 1, columns={"settings": '{"module": "ops"}'}))
    assert "secret" not in command and command.startswith("# ")
    (tmp_path / "case.toml").write_text(shlex.split(command, comments=True)[2])
    assert choose_named(load_suite(str(tmp_path / "case.toml")).backends[-1], [ours]) == ours


def test_a_ray_node_removes_its_own_name(monkeypatch):
    monkeypatch.setattr("platform.node", lambda: "node7")
    monkeypatch.setattr(ray_card, "measure_task", lambda *_: [{"reason": "node7 is full"}])
    monkeypatch.setattr(ray_card, "replace", lambda record, **_: record)
    rows = ray_card.CardActor.measure(MagicMock(), MagicMock(), MagicMock()).rows
    assert rows == [{"reason": "HOST is full"}]
