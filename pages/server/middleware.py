"""The web server around the pages."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from streamlit import config, net_util
from streamlit.web.server.starlette.starlette_websocket import is_host_allowed

from pages.server.access import REFUSAL, is_private, read_only
from pages.server.plotly_script import serving_plotly

_UNKNOWN_HOST = (
    "This dashboard does not answer under this host name. To serve it through a proxy, start it "
    "with `attncore app --read-only`, or with `--writable`."
)


@asynccontextmanager
async def lifespan(app: object) -> AsyncIterator[None]:
    # Streamlit asks a service on the internet for this machine's address whenever a foreign origin
    # connects, and has no setting against it.
    for lookup in ("get_external_ip", "get_internal_ip"):
        setattr(net_util, lookup, lambda: None)
    # Any web site can make its own name resolve to loopback, and would then read the runs.
    if is_private() and not config.get_option("server.allowedHosts"):
        hosts = ["localhost", "127.0.0.1", "::1", config.get_option("server.address")]
        config.set_option("server.allowedHosts", hosts)
    yield


def _refusal(path: str, headers: Headers) -> str | None:
    # Streamlit refuses only the page's WebSocket, which would leave it loading for ever.
    if is_private() and not is_host_allowed(headers.get("host")):
        return _UNKNOWN_HOST
    # Streamlit takes a file before any page sees it.
    return REFUSAL if "/upload_file/" in path and read_only(headers) else None


def _refusing(app: ASGIApp) -> ASGIApp:
    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        refusal = scope["type"] == "http" and _refusal(scope["path"], Headers(scope=scope))
        await (PlainTextResponse(refusal, 403) if refusal else app)(scope, receive, send)

    return serve


MIDDLEWARE = [Middleware(_refusing), Middleware(serving_plotly)]
