"""Uploaded files that the URL names, so that a reload, Back or a link finds them again.

They are held in the server's memory, where the newest push out the oldest.
"""

import re
import secrets
import threading
from collections.abc import Sequence
from typing import NamedTuple

import streamlit as st

from attncore.errors import InputError
from pages.server import access
from pages.widgets import query

_MOST_BYTES = 256 * 2**20
_held: dict[str, bytes] = {}  # by reference, oldest first
_lock = threading.Lock()


class File(NamedTuple):
    content: bytes
    name: str


def upload(
    label: str, about: str, suffixes: Sequence[str], key: str, resets: Sequence[str] = ()
) -> None:
    """Puts a reference to the file in the URL, under `key`. A read-only server offers nothing."""
    if access.read_only():
        return
    widget = f"upload_{key}_{query.get(key)}"  # a new one is empty, so it never shows a past file

    def keep() -> None:
        if file := st.session_state[widget]:
            query.put(key, _hold(File(file.getvalue(), file.name)))
            query.drop(*resets)

    with st.popover(label, icon=":material/upload:"):
        st.file_uploader(about, suffixes, key=widget, on_change=keep)


def name_of(reference: str) -> str | None:
    """None if this is not a reference to an upload."""
    found = re.fullmatch(r"upload-[0-9a-f]{16}-(.+)", reference)
    return found[1] if found else None


def find(reference: str) -> File | None:
    """None if this is not a reference to an upload."""
    if not (name := name_of(reference)):
        return None
    if (content := _held.get(reference)) is None:
        raise InputError(f"{name} was uploaded, and this dashboard no longer has it.")
    return File(content, name)


def _hold(file: File) -> str:
    reference = f"upload-{secrets.token_hex(8)}-{file.name}"
    with _lock:
        while _held and sum(map(len, _held.values())) + len(file.content) > _MOST_BYTES:
            del _held[next(iter(_held))]
        _held[reference] = file.content
    return reference
