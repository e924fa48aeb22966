"""One job at a time is timed on a device."""

import uuid
from pathlib import Path

import pytest

from attncore.errors import InputError
from attncore.jobs.execute import device_to_ourselves


def test_the_lock_is_the_same_under_any_temporary_folder(tmp_path, monkeypatch):
    def give_up():
        raise TimeoutError

    monkeypatch.delenv("ATTNCORE_LOCKS")
    card = f"made-up-{uuid.uuid4().hex}"
    try:
        with device_to_ourselves(card, give_up):
            monkeypatch.setenv("TMPDIR", str(tmp_path))
            monkeypatch.setattr("tempfile.tempdir", None)
            with pytest.raises(TimeoutError), device_to_ourselves(card, give_up):
                pass
    finally:
        Path(f"/tmp/attncore-{card}.lock").unlink(missing_ok=True)


def test_a_lock_that_cannot_be_made_says_what_to_set(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("ATTNCORE_LOCKS", str(tmp_path / "file"))
    with pytest.raises(InputError, match="set ATTNCORE_LOCKS"), device_to_ourselves("cpu", print):
        pass


def test_checks_on_a_cpu_do_not_wait_for_a_job_that_is_timing(run, plan):
    def never_waits(progress):
        assert not progress.waiting

    with device_to_ourselves(plan().machine.device_key, lambda: None):
        assert dict(run(never_waits, check_only=True).statuses) == {"ok": 6}
        with pytest.raises(AssertionError):
            run(never_waits)
