"""Whether visitors may change anything."""

import ipaddress
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import streamlit as st

from attncore.errors import InputError

if TYPE_CHECKING:
    from attncore.store.runs import Store

REFUSAL = "This dashboard is read-only: it does not run, upload, label or delete anything."
_PROXY_HEADERS = ("forwarded", "x-forwarded-", "x-real-ip", "via")


def read_only(headers: Mapping[str, str] | None = None) -> bool:
    """When told so, and otherwise unless the visitor is known to be on this machine.

    `headers` are a request's; by default, those with which this visitor connected.
    """
    if told := os.environ.get("ATTNCORE_READ_ONLY"):
        return told != "0"
    return not (is_private() and _is_direct(st.context.headers if headers is None else headers))


def is_private() -> bool:
    """Whether the server listens on loopback, and nobody has said how to treat other visitors."""
    told = os.environ.get("ATTNCORE_READ_ONLY")
    return not told and _is_loopback(st.get_option("server.address"))


def writable_store() -> "Store":
    """The store, for a page that is about to change it or to start a process."""
    from attncore.store.runs import Store  # the server starts sooner without pyarrow

    if read_only():
        raise InputError(REFUSAL)
    return Store()


def _is_direct(headers: Mapping[str, str]) -> bool:
    """Whether a request was addressed to loopback, by a page on loopback, through no proxy."""
    sent = {name.lower(): value for name, value in headers.items()}
    if any(name.startswith(_PROXY_HEADERS) for name in sent):
        return False
    host = f"//{sent.get('host', '')}"
    try:
        return all(_is_loopback(urlsplit(url).hostname) for url in (host, sent.get("origin", host)))
    except ValueError:
        return False


def _is_loopback(address: str | None) -> bool:
    try:
        return address == "localhost" or ipaddress.ip_address(address or "").is_loopback
    except ValueError:
        return False
