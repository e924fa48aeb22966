"""Serving the installed package's plotly.js, so that the dashboard needs no internet."""

from importlib.metadata import version
from importlib.resources import files

from starlette.responses import FileResponse
from starlette.types import ASGIApp, Receive, Scope, Send

PLOTLY_SCRIPT = f"plotly-{version('plotly')}.js"


def serving_plotly(app: ASGIApp) -> ASGIApp:
    """It answers under whatever base path the pages have."""
    bundle = str(files("plotly") / "package_data" / "plotly.min.js")
    keep = {"Cache-Control": "max-age=31536000, immutable"}

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        asked = scope["type"] == "http" and scope["path"].endswith(f"/{PLOTLY_SCRIPT}")
        answer = FileResponse(bundle, headers=keep, media_type="text/javascript") if asked else app
        await answer(scope, receive, send)

    return serve
