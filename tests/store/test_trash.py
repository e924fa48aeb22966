import os
import time
from contextlib import closing

import pytest

from attncore.errors import InputError
from attncore.store import trash
from attncore.store.writer import RunWriter
from tests.synthetic import result, save


def files(store):
    found = (path for path in store.root.rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in found}


@pytest.mark.parametrize("kind", ["measured", "imported", "unfinished"])
def test_a_deleted_run_comes_back_as_it_was(store, kind):
    with closing(RunWriter(store, "mine", {})) as writer:
        writer.append([result("naive", 1)])
        if kind != "unfinished":
            run = writer.finish()
    if kind == "imported":
        table = run.table()
        store.delete(run)
        store.add(table)
    store.set_label(store.find(writer.id), "v2")
    run, before = store.find("v2"), files(store)
    trash.move_to_trash(store, run)
    assert store.list(examples=False).runs == []
    [deleted] = trash.list_trash(store)
    assert deleted.run.label == "v2"
    trash.restore(store, deleted)
    assert (store.find("v2"), files(store), trash.list_trash(store)) == (run, before, [])


def test_nothing_is_deleted_while_it_is_measured_or_overwritten_by_an_undo(store):
    with closing(RunWriter(store, "mine", {})) as writer:
        writer.append([result("naive", 1)])
        with pytest.raises(InputError, match="still being measured"):
            trash.move_to_trash(store, store.find(writer.id))
    trash.move_to_trash(store, save(store, [result("naive", 1)], "same"))
    save(store, [result("naive", 2)], "same")
    with pytest.raises(InputError, match="here already"):
        trash.restore(store, trash.list_trash(store)[0])
    assert store.find("same").frame()["device_us"][0] == 2


def test_a_later_deletion_removes_what_is_over_a_week_old(store):
    for name, days in (("old", 8), ("recent", 6), ("last", 0)):
        trash.move_to_trash(store, save(store, [result("naive", 1)], name))
        os.utime(trash.list_trash(store)[0].folder, (time.time() - days * 86400,) * 2)
    assert [deleted.run.id for deleted in trash.list_trash(store)] == ["last", "recent"]
