"""Joining a Ray cluster, or starting one that nothing outside this machine can see or hear."""

import logging
import os
import signal
import socket
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

import ray
from ray._private import node, ray_constants

from attncore.errors import InputError
from attncore.paths import child_environment

_CONNECT_LIMIT_S = 10
_NO_STATISTICS = {"RAY_USAGE_STATS_ENABLED": "0"}


@contextmanager
def loopback_only() -> Iterator[None]:
    """Nodes that are started in here listen on loopback alone, and call nobody."""
    # Without clusters, Ray takes 127.0.0.1 as its address and asks no route to a public server.
    variables = _NO_STATISTICS | {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0"}
    with (
        patch.dict(os.environ, child_environment() | variables),
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # Even with the dashboard and statistics off, this server asks the cloud providers'
        # metadata addresses where it is, and no setting stops it. Actors do not need it.
        patch.object(node.Node, "start_api_server"),
    ):
        yield


@contextmanager
def connected(address: str) -> Iterator[None]:
    if ray.is_initialized():
        if address != "auto":
            raise InputError("ray: this process has joined a cluster already; `auto` uses it")
        yield
        return
    with ExitStack() as stack:
        options: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
        if address == "local":
            stack.enter_context(loopback_only())
            # Ray's sockets live in this folder, and a socket's path must be short.
            folder = tempfile.TemporaryDirectory(
                prefix="ray", dir="/tmp", ignore_cleanup_errors=True
            )
            options |= {"include_dashboard": False, "_temp_dir": stack.enter_context(folder)}
            options["resources"] = {"TPU": 0}  # looking for one also asks a metadata address
        else:
            stack.enter_context(patch.dict(os.environ, _NO_STATISTICS))
            _knock(address)
        stack.callback(ray.shutdown)
        on_terminate = signal.getsignal(signal.SIGTERM)
        try:
            ray.init(address, **options)
        except Exception as error:  # Ray raises many kinds, for versions that differ too
            raise InputError(f"ray: cannot use {address}: {str(error).strip()[-600:]}") from None
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_terminate)
        yield


def _knock(address: str) -> None:
    """Ray itself would retry a mistyped address for minutes."""
    if address != "auto":
        where = urlsplit("//" + address.removeprefix("ray://"))
        try:
            socket.create_connection((where.hostname, where.port or 0), _CONNECT_LIMIT_S).close()
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or error
            raise InputError(f"ray: nothing answers at {address}: {cause}") from None
