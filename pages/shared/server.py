"""The web server around the pages."""

import importlib
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from importlib.resources import files

from starlette.middleware import Middleware
from starlette.responses import FileResponse, PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from streamlit import net_util

from pages.shared.access import REFUSAL, read_only

PLOTLY_SCRIPT = f"plotly-{version('plotly')}.js"


@asynccontextmanager
async def lifespan(app: object) -> AsyncIterator[None]:
    # Streamlit asks a service on the internet for this machine's address whenever a foreign origin
    # connects, and has no setting against it.
    for lookup in ("get_external_ip", "get_internal_ip"):
        setattr(net_util, lookup, lambda: None)
    threading.Thread(target=_warm_up).start()
    yield


def _warm_up() -> None:
    """Loads pandas and lists the runs while the browser fetches the front end, and yields to it."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(usual / 25)
    importlib.import_module("pages.shared.data").Store().list()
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


MIDDLEWARE = [Middleware(_refusing_uploads), Middleware(_serving_plotly)]
