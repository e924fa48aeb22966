"""The web server around the pages."""

import gc
import importlib
import inspect
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.middleware import Middleware
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from streamlit import net_util

from attncore.errors import InputError
from pages.shared.access import REFUSAL, read_only
from pages.shared.first_chart import hearing_of_first_chart
from pages.shared.plotly_script import loading_plotly_early, serving_plotly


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
    gc.disable()  # modules and caches are no garbage, and searching them takes a fifth of the time
    try:
        importlib.import_module("pages.shared.summary").fill_caches()
        for module in ("detail", "downloads", "models_board"):
            importlib.import_module(f"pages.shared.{module}")
        inspect.stack()  # Streamlit's first element calls it, and a first call is slow
    except InputError:
        pass  # the page says what is wrong
    finally:
        gc.freeze()
        gc.enable()
        sys.setswitchinterval(usual)


def _refusing_uploads(app: ASGIApp) -> ASGIApp:
    """Streamlit takes a file before any page sees it."""

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        refused = scope["type"] == "http" and "/upload_file/" in scope["path"] and read_only()
        await (PlainTextResponse(REFUSAL, 403) if refused else app)(scope, receive, send)

    return serve


MIDDLEWARE = [
    Middleware(_refusing_uploads),
    Middleware(serving_plotly),
    Middleware(loading_plotly_early),
    Middleware(hearing_of_first_chart),
]
