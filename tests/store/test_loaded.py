import os

import pytest

from attncore.files import file_stamp
from attncore.store import trash
from attncore.store.loaded import LoadedFile, has_changed, write_loaded
from tests.synthetic import result, save


@pytest.fixture
def helper(tmp_path):
    path = tmp_path / "helper.py"
    path.write_text("FACTOR = 1")
    return path


@pytest.fixture
def run(store, helper):
    saved = save(store, [result("naive", 1)], "mine")
    stamp = file_stamp(str(helper))
    files = [LoadedFile("mine", str(helper), stamp), LoadedFile("far", "/node/k.so", stamp, True)]
    write_loaded(store, saved.id, files)
    return saved


def test_an_edit_or_a_removal_is_a_change_and_a_touch_is_not(store, run, helper):
    os.utime(helper, (1, 1))
    assert not has_changed(store, run, "mine")
    helper.write_text("FACTOR = 2")
    assert has_changed(store, run, "mine") and not has_changed(store, run, "naive")
    helper.unlink()
    assert has_changed(store, run, "mine")


def test_what_is_not_known_has_not_changed(store, run, helper):
    helper.unlink()
    assert not has_changed(store, run, "far")
    assert not has_changed(store, store.list().runs[-1], "sdpa")
    store.loaded_path(run.id).write_text("damaged")
    assert not has_changed(store, run, "mine")


def test_a_deleted_run_leaves_no_file(store, run):
    store.delete(run)
    assert not [path for path in store.root.rglob("*") if path.is_file()]


def test_the_list_goes_to_the_trash_and_back_with_its_run(store, run, helper):
    trash.move_to_trash(store, run)
    assert not store.loaded_path(run.id).exists()
    trash.restore(store, trash.list_trash(store)[0])
    helper.unlink()
    assert has_changed(store, run, "mine")
