import time

import psutil
import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention as sdpa

import attncore
from attncore.cases.suite import load_suite
from attncore.models import captured
from attncore.recording.findings import CUDA_GRAPHS, Findings
from attncore.recording.ranks import Rank, merged_with_other_ranks


@pytest.fixture
def run_rank(tmp_path, monkeypatch):
    """Makes a call of each length as one of two ranks, and returns what the file then holds."""

    def run(rank, lengths, port="29500", **options):
        for name, value in {"RANK": str(rank), "WORLD_SIZE": "2", "MASTER_PORT": port}.items():
            monkeypatch.setenv(name, value)
        with attncore.capture(**options) as calls:
            for length in lengths:
                sdpa(*torch.randn(3, 1, 2, length, 16))
        calls.save(tmp_path / "calls.toml")
        return captured.read(tmp_path / "calls.toml")

    return run


def by_length(found):
    return {case.seq_len: calls for case, calls in found.calls.items()}


def lacks_a_rank(found):
    return any("1 of the launch's ranks" in note for note in found.notes)


def test_counts_are_those_of_an_average_rank(run_rank):
    assert lacks_a_rank(run_rank(1, [8] * 6 + [64] * 4))
    found = run_rank(0, [8] * 2 + [128] * 2)
    assert by_length(found) == {8: 4, 64: 2, 128: 1}
    assert found.through == {"sdpa": 7} and not lacks_a_rank(found)


def test_a_rare_call_is_kept_and_its_rounding_is_stated(run_rank):
    run_rank(0, [8])
    found = run_rank(1, [64])
    assert by_length(found) == {8: 1, 64: 1} and "200% of the program's" in found.notes[-1]


def test_a_rank_that_saves_again_replaces_only_its_own_calls(run_rank):
    run_rank(0, [8] * 2)
    run_rank(1, [64] * 2)
    assert by_length(run_rank(1, [128] * 2)) == {8: 1, 128: 1}


def test_an_earlier_launch_is_not_mixed_in(run_rank, monkeypatch):
    run_rank(1, [64] * 2)
    relaunched_at = time.time()
    monkeypatch.setattr(psutil.Process, "create_time", lambda _: relaunched_at)
    found = run_rank(0, [8] * 2)
    assert by_length(found) == {8: 2} and lacks_a_rank(found)
    assert by_length(run_rank(1, [128] * 2)) == {8: 1, 128: 1}


def test_a_launch_that_runs_at_the_same_time_is_not_mixed_in(run_rank):
    run_rank(1, [64], port="29501")
    assert by_length(run_rank(0, [8])) == {8: 1}


def test_each_rank_keeps_its_own_tensors(run_rank, tmp_path):
    run_rank(0, [8], save_tensors=tmp_path)
    run_rank(1, [64], save_tensors=tmp_path)
    for folder, length in ((tmp_path, 8), (tmp_path / "rank1", 64)):
        assert [case.seq_len for case in load_suite(folder / "suite.toml").cases()] == [length]


@pytest.mark.parametrize(("notes", "share"), [([], pytest.approx(0.3)), ([CUDA_GRAPHS], None)])
def test_the_share_is_the_mean_unless_some_rank_ran_attention_unseen(notes, share, tmp_path):
    ranks = [Findings(gpu_share=0.2, notes=set(notes)), Findings(gpu_share=0.4)]
    for number, findings in enumerate(ranks):
        with merged_with_other_ranks(findings, Rank(number, 2, "", 0), tmp_path / "a") as merged:
            pass
    assert merged.trusted_share == share


def test_calls_that_were_left_out_leave_no_share_to_claim_a_saving_from():
    findings = Findings(gpu_share=0.2)
    findings.leave_out("they ran under torch.func")
    assert findings.trusted_share is None
