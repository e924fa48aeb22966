"""Serving plotly.js, which is the slowest part of a first visit."""

import posixpath
import re
from functools import cache
from importlib.metadata import version
from importlib.resources import files

import streamlit as st
from starlette.responses import HTMLResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

PLOTLY_SCRIPT = f"plotly-{version('plotly')}.js"
_OPEN_ON_A_CHART = ("", "overview", "explore", "correctness", "video", "compare")
# The bundle's last statement, such as `x.register([a(),b(),c()])`, sets up every type of trace.
_REGISTER_ALL = re.compile(rb"\.register\(\[((?:[\w$]+\(\),?){20,})\]\)")


@cache
def _script() -> bytes:
    """The installed package's copy, with its types of trace left for `chart.js` to register.

    Setting up maps, 3D and the other types that we never draw takes half of its loading time.
    """
    bundle = (files("plotly") / "package_data" / "plotly.min.js").read_bytes()
    return _REGISTER_ALL.sub(lambda it: b".unregistered=[%s]" % it[1].replace(b"()", b""), bundle)


def serving_plotly(app: ASGIApp) -> ASGIApp:
    """It answers under whatever base path the pages have."""
    keep = {"Cache-Control": "max-age=31536000, immutable"}

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        asked = scope["type"] == "http" and scope["path"].endswith(f"/{PLOTLY_SCRIPT}")
        answer = Response(_script(), headers=keep, media_type="text/javascript") if asked else app
        await answer(scope, receive, send)

    return serve


def loading_plotly_early(app: ASGIApp) -> ASGIApp:
    """A browser can load Plotly while the first page is computed."""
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
