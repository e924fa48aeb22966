"""The probe is kept until something that it depends on changes."""

import os

import pytest

from attncore.jobs.probe import probe
from attncore.jobs.supervisor import Fault
from attncore.result import Result, Status


class Worker:
    """Stands in for a supervisor, and notes what it is asked."""

    device = "cpu"

    def __init__(self):
        self.asked, self.fails = [], False

    def ask(self, task, **arguments):
        self.asked.append(task)
        if task == "machine":
            return {"environment": {}, "device_key": "cpu", "devices": {}}
        if self.fails:
            raise Fault(None, "", Result(Status.CRASHED, "the process ended with SIGKILL"))
        return {"version": "1"}


@pytest.fixture
def worker(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "site" / "library-1.dist-info").mkdir(parents=True)
    monkeypatch.syspath_prepend(tmp_path / "site")
    worker = Worker()
    probe(worker, ["naive"])
    worker.asked.clear()
    return worker


def test_only_what_is_not_known_is_asked(worker):
    assert probe(worker, ["naive", "flex"]).backends["naive"].version == "1"
    assert worker.asked == ["availability"]


@pytest.mark.parametrize("change", ["install", "reinstall", "variable", "driver", "afresh"])
def test_the_probe_is_renewed(worker, tmp_path, monkeypatch, change):
    if change == "install":
        (tmp_path / "site" / "other-1.dist-info").mkdir()
    elif change == "reinstall":
        os.utime(tmp_path / "site" / "library-1.dist-info", (1, 1))
    elif change == "variable":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7")
    elif change == "driver":
        monkeypatch.setattr("attncore.jobs.probe._gpus", lambda: ["999.1"])
    probe(worker, ["naive"], afresh=change == "afresh")
    assert worker.asked == ["machine", "availability"]


def test_an_import_that_was_killed_is_tried_again(worker):
    worker.fails = True
    assert "SIGKILL" in probe(worker, ["flex"]).backends["flex"].reason
    worker.fails = False
    assert probe(worker, ["flex"]).backends["flex"].ready
