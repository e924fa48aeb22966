"""The web server around the pages."""

import importlib
import inspect
import posixpath
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from importlib.resources import files

import streamlit as st
from starlette.middleware import Middleware
from starlette.responses import FileResponse, HTMLResponse, PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from streamlit import net_util

from attncore.errors import InputError
from pages.shared.access import REFUSAL, read_only

PLOTLY_SCRIPT = f"plotly-{version('plotly')}.js"
_OPEN_ON_A_CHART = ("", "overview", "explore", "correctness", "video", "compare")


@asynccontextmanager
async def lifespan(app: object) -> AsyncIterator[None]:
    # Streamlit asks a service on the internet for this machine's address whenever a foreign origin
    # connects, and has no setting against it.
    for lookup in ("get_external_ip", "get_internal_ip"):
        setattr(net_util, lookup, lambda: None)
    threading.Thread(target=_warm_up, daemon=True).start()
    yield


def _warm_up() -> None:
    """Prepares the Overview while the browser fetches the front end, and yields to it."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(usual / 25)
    try:
        importlib.import_module("pages.shared.summary").fill_caches()
        for module in ("detail", "downloads", "models_board"):
            importlib.import_module(f"pages.shared.{module}")
        inspect.stack()  # Streamlit's first element calls it, and a first call is slow
    except InputError:
        pass  # the page says what is wrong
    finally:
        sys.setswitchinterval(usual)


def _refusing_uploads(app: ASGIApp) -> ASGIApp:
    """Streamlit takes a file before any page sees it."""

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        refused = scope["type"] == "http" and "/upload_file/" in scope["path"] and read_only()
        await (PlainTextResponse(REFUSAL, 403) if refused else app)(scope, receive, send)

    return serve


def _serving_plotly(app: ASGIApp) -> ASGIApp:
    """The installed package's copy, under whatever base path the pages have."""
    script = str(files("plotly") / "package_data" / "plotly.min.js")

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        asked = scope["type"] == "http" and scope["path"].endswith(f"/{PLOTLY_SCRIPT}")
        keep = {"Cache-Control": "max-age=31536000, immutable"}
        await (FileResponse(script, headers=keep) if asked else app)(scope, receive, send)

    return serve


def _loading_plotly_early(app: ASGIApp) -> ASGIApp:
    """A browser takes a second to load Plotly, and can do so while the first page is computed."""
    index = (files("streamlit") / "static" / "index.html").read_text("utf-8")
    script = f'<script id="plotly" async onerror="this.remove()" src="{PLOTLY_SCRIPT}"></script>'
    early = HTMLResponse(
        index.replace("</head>", f"{script}</head>"), headers={"Cache-Control": "no-cache"}
    )
    base = st.get_option("server.baseUrlPath").strip("/")
    paths = {posixpath.join("/", base, page) for page in _OPEN_ON_A_CHART}

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        asked = scope["type"] == "http" and scope["method"] == "GET" and scope["path"] in paths
        await (early if asked else app)(scope, receive, send)

    return serve


MIDDLEWARE = [*map(Middleware, (_refusing_uploads, _serving_plotly, _loading_plotly_early))]
