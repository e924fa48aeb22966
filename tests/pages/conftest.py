"""A real server and a real browser. Everything listens on 127.0.0.1."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import time

import pytest
from streamlit.proto.BackMsg_pb2 import BackMsg
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg
from websockets.sync.client import connect

from attncore.jobs.background import list_jobs
from attncore.paths import APP_ROOT, child_environment
from attncore.store.runs import Store
from tests.conftest import has_gpu

PATIENCE_S = 90


class Server:
    """`attncore app`, started from a folder that is not the checkout."""

    def __init__(self, results, *options, **variables):
        results.mkdir(parents=True, exist_ok=True)
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.results, self.options, self.variables = results, options, variables
        self.store = Store(results)
        self.start()

    def start(self):
        command = [sys.executable, "-m", "attncore", "app", "--port", str(self.port)]
        self.process = subprocess.Popen(
            [*command, "--results", self.results, *self.options],
            cwd=self.results.parent,
            env=child_environment() | {"STREAMLIT_SERVER_HEADLESS": "true"} | self.variables,
        )
        deadline = time.monotonic() + PATIENCE_S
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return
            time.sleep(0.1)
        self.stop()
        pytest.fail("the dashboard did not start")

    def stop(self):
        self.process.kill()
        self.process.wait()

    def draw(self, page, host="localhost", headers=None):
        """What a browser would be sent for a page. The host's name is sent, and never looked up."""
        options = {"additional_headers": headers, "max_size": None, "max_queue": None}
        with (
            socket.create_connection(("127.0.0.1", self.port)) as link,
            connect(f"ws://{host}/_stcore/stream", sock=link, **options) as stream,
        ):
            stream.send(BackMsg(rerun_script={"page_name": page}).SerializeToString())
            sent = [stream.recv(PATIENCE_S)]
            while not ForwardMsg.FromString(sent[-1]).HasField("script_finished"):
                sent.append(stream.recv(PATIENCE_S))
        assert not any(ForwardMsg.FromString(m).delta.new_element.exception.type for m in sent)
        return b"".join(sent)


@pytest.fixture
def serve():
    """serve(results_folder, *options, **environment) starts a dashboard for this test alone."""
    servers = []

    def start(*arguments, **variables):
        servers.append(Server(*arguments, **variables))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    on_the_cpu = {"CUDA_VISIBLE_DEVICES": ""} if has_gpu() else {}
    server = Server(tmp_path_factory.mktemp("shared") / "results", **on_the_cpu)
    yield server
    server.stop()


@pytest.fixture
def dashboard(shared_server):
    """A dashboard that is already running, on an emptied `dashboard.store`."""
    shutil.rmtree(shared_server.results)
    shared_server.results.mkdir()
    yield shared_server
    for job in list_jobs(shared_server.store):
        job.cancel()
    wait_for_jobs(shared_server.store)


def wait_for_jobs(store):
    """Returns the states in which they ended."""
    deadline = time.monotonic() + 2 * PATIENCE_S
    while any(job.active for job in list_jobs(store)) and time.monotonic() < deadline:
        time.sleep(0.1)
    return [job.state for job in list_jobs(store)]


@pytest.fixture(scope="module")
def tab():
    """One for all of a file's tests, since a new tab compiles every script anew."""
    found = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    if not (executable := next(found, None)):
        missing = pytest.fail if os.environ.get("ATTNCORE_REQUIRE_BROWSER") else pytest.skip
        missing("needs Chromium on the PATH")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=PATIENCE_S * 1000)
    # Chromium puts a socket in TMPDIR, and a socket's path must be short.
    environment = {name: value for name, value in os.environ.items() if name != "TMPDIR"}
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=executable, env=environment)
        page = chromium.new_page()
        page.set_default_timeout(PATIENCE_S * 1000)
        yield page
        chromium.close()


@pytest.fixture
def page(tab):
    tab.set_viewport_size({"width": 1280, "height": 720})
    yield tab
    tab.context.set_offline(False)
    tab.goto("about:blank")


@pytest.fixture
def open_page(store, monkeypatch):
    """open_page("explore", run=ID) runs a page on `store`, with no browser."""
    from streamlit.testing.v1 import AppTest

    # Or else each page would first read every installed package's metadata, for components.
    monkeypatch.setattr("streamlit.components.v2.manifest_scanner.scan_component_manifests", list)
    monkeypatch.setenv("ATTNCORE_RESULTS", str(store.root))
    monkeypatch.setenv("ATTNCORE_READ_ONLY", "0")

    def run(name, **query):
        app = AppTest.from_file(APP_ROOT / "pages" / "_shell.py", default_timeout=PATIENCE_S)
        is_alone = (APP_ROOT / "pages" / f"{name}.py").exists()
        app.switch_page(f"{name}.py" if is_alone else f"{name}/{name}.py")
        app.query_params.update(query)
        app.run()
        assert not app.exception
        return app

    return run


@pytest.fixture
def examples(tmp_path, monkeypatch):
    """An empty folder in place of the shipped examples."""
    monkeypatch.setattr("attncore.store.runs.EXAMPLES", tmp_path / "examples")
    return tmp_path / "examples"
