"""Whether visitors may change anything."""

import ipaddress
import os
from typing import TYPE_CHECKING

import streamlit as st

from attncore.errors import InputError

if TYPE_CHECKING:
    from attncore.store.runs import Store

REFUSAL = "This dashboard is read-only: it does not run, upload, label or delete anything."


def read_only() -> bool:
    """When told so, and otherwise whenever the server listens beyond this machine."""
    told = os.environ.get("ATTNCORE_READ_ONLY", "")
    return told != "0" if told else not _is_local(st.get_option("server.address"))


def writable_store() -> "Store":
    """The store, for a page that is about to change it or to start a process."""
    from attncore.store.runs import Store  # the server starts sooner without pyarrow

    if read_only():
        raise InputError(REFUSAL)
    return Store()


def _is_local(address: str | None) -> bool:
    try:
        return address == "localhost" or ipaddress.ip_address(address or "").is_loopback
    except ValueError:
        return False
