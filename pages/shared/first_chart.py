"""Letting a new server's first chart be drawn before the rest of its page is computed.

Server and browser often share a small machine, where the rest would delay what the visitor can see.
"""

import threading

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

DRAWN_PATH = "first-chart-drawn"
_LONGEST_WAIT_S = 2
_drawn = threading.Event()
_drawn.set()  # with no web server around the pages, no browser will ever report


def wait_until_drawn() -> None:
    """Waits at most once in a server's life. After that its caches are warm."""
    _drawn.wait(_LONGEST_WAIT_S)
    _drawn.set()


def hearing_of_first_chart(app: ASGIApp) -> ASGIApp:
    """`chart.js` asks for `DRAWN_PATH` once it has drawn a chart."""
    _drawn.clear()

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["path"].endswith(f"/{DRAWN_PATH}"):
            _drawn.set()
            await Response(status_code=204)(scope, receive, send)
        else:
            await app(scope, receive, send)

    return serve
