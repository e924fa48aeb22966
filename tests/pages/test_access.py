"""What a dashboard on loopback allows a request that did not come straight from this machine."""

import http.client

import pytest
from websockets.exceptions import InvalidStatus

from tests.pages.conftest import PATIENCE_S
from tests.synthetic import result, save

FOREIGN = "dashboard.example"
FORWARDED = {"X-Forwarded-For": "192.0.2.1"}


def offers_to_delete(server, host, headers=None):
    seen = server.draw("results", host, headers)
    assert b"run_line_run-1" in seen
    return b"delete_run-1" in seen


def answer(server, method, path, headers):
    link = http.client.HTTPConnection("127.0.0.1", server.port, timeout=PATIENCE_S)
    link.request(method, path, headers=headers)
    text = link.getresponse().read().decode()
    link.close()
    return text


def test_by_default_a_foreign_host_is_refused_and_a_proxy_only_reads(dashboard):
    save(dashboard.store, [result("naive", 1)])
    assert offers_to_delete(dashboard, "localhost:9000")
    assert not offers_to_delete(dashboard, "localhost", FORWARDED)
    assert "read-only" in answer(dashboard, "PUT", "/_stcore/upload_file/session/file", FORWARDED)
    with pytest.raises(InvalidStatus, match="403"):
        offers_to_delete(dashboard, FOREIGN)
    assert "--read-only" in answer(dashboard, "GET", "/", {"Host": FOREIGN})


def test_writable_serves_a_proxy_under_its_own_name(store, serve):
    save(store, [result("naive", 1)])
    assert offers_to_delete(serve(store.root, "--writable"), FOREIGN, FORWARDED)
