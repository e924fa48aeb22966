"""A real server and a real browser. Everything listens on 127.0.0.1."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import time

import pytest

from attncore.paths import APP_ROOT, child_environment
from attncore.store.runs import Store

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
    server = Server(tmp_path_factory.mktemp("shared") / "results")
    yield server
    server.stop()


@pytest.fixture
def dashboard(shared_server):
    """A dashboard that is already running, on an emptied `dashboard.store`."""
    shutil.rmtree(shared_server.results)
    shared_server.results.mkdir()
    return shared_server


@pytest.fixture(scope="module")
def browser():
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
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser):
    context = browser.new_context(viewport={"width": 1280, "height": 720})
    context.set_default_timeout(PATIENCE_S * 1000)
    yield context.new_page()
    context.close()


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
        app.switch_page(
            f"{name}/{name}.py" if (APP_ROOT / "pages" / name).is_dir() else f"{name}.py"
        )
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
