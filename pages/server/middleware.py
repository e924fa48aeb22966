"""The web server around the pages."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from importlib.resources import files

from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send
from streamlit import config, net_util
from streamlit.web.server.starlette.starlette_websocket import is_host_allowed

from pages.server.access import REFUSAL, is_private, read_only

# The installed package's plotly.js is served, so that the dashboard needs no internet.
PLOTLY_SCRIPT = f"plotly-{version('plotly')}.js"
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


def _own_answer(path: str, headers: Headers) -> Response | None:
    """None for a request that is left to Streamlit."""
    # Streamlit refuses only the page's WebSocket, which would leave it loading for ever.
    if is_private() and not is_host_allowed(headers.get("host")):
        return PlainTextResponse(_UNKNOWN_HOST, 403)
    if "/upload_file/" in path and read_only(headers):  # it takes a file before any page sees it
        return PlainTextResponse(REFUSAL, 403)
    if path.endswith(f"/{PLOTLY_SCRIPT}"):  # under whatever base path the pages have
        bundle = str(files("plotly") / "package_data" / "plotly.min.js")
        keep = {"Cache-Control": "max-age=31536000, immutable"}
        return FileResponse(bundle, headers=keep, media_type="text/javascript")
    return None


def _answering(app: ASGIApp) -> ASGIApp:
    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        answer = scope["type"] == "http" and _own_answer(scope["path"], Headers(scope=scope))
        await (answer or app)(scope, receive, send)

    return serve


MIDDLEWARE = [Middleware(_answering)]
