"""The parameters in the page's URL. The session holds them, and the address bar is their copy.

With each click a browser sends its address, which lacks any change whose answer is still on its
way. So the address is believed only when the user has gone somewhere.
"""

from collections.abc import Mapping, Sequence

import streamlit as st
from streamlit.runtime.scriptrunner import get_script_run_ctx


def open_page(path: str, resumes: bool) -> None:
    """Called before each run of a page. One that `resumes`, or on which the user chose something,
    is found as it was left, unless a link says otherwise."""
    edited_pages = st.session_state.setdefault("edited_pages", set())
    resumes = resumes or path in edited_pages
    context = get_script_run_ctx()
    went_back_or_forward = context is not None and context.is_history_navigation
    if went_back_or_forward or st.session_state.get("query_page") != path:
        given = {key: st.query_params.get_all(key) for key in st.query_params}
        by_page = st.session_state.setdefault("queries", {})
        if given or went_back_or_forward or not resumes or path not in by_page:
            by_page[path] = given
        st.session_state.update(visit={}, query_page=path)
    _show()


def note_edit() -> None:
    st.session_state["edited_pages"].add(st.session_state["query_page"])


def forget_other_pages() -> None:
    """What was chosen there was about other runs than the one that the user now turns to."""
    st.session_state["edited_pages"] &= {st.session_state["query_page"]}


def parameters() -> dict[str, list[str]]:
    held: dict[str, list[str]] = st.session_state["queries"][st.session_state["query_page"]]
    return held


def visit() -> dict[str, str]:
    """A page's notes on its last run, which are forgotten when the user goes somewhere."""
    notes: dict[str, str] = st.session_state["visit"]
    return notes


def get_all(key: str) -> list[str]:
    return list(parameters().get(key, ()))


def get(key: str, default: str = "") -> str:
    return (get_all(key) or [default])[-1]


def choices() -> dict[str, str]:
    """One value for each key, as a chart's controls take them."""
    return {key: get(key) for key in parameters()}


def put(key: str, value: str | Sequence[str]) -> None:
    """An empty list is written as an empty value, which tells it from a default."""
    values = [value] if isinstance(value, str) else list(value) or [""]
    if values != get_all(key):
        parameters()[key] = values
        _show()


def drop(*keys: str) -> None:
    if [parameters().pop(key) for key in keys if key in parameters()]:
        _show()


def replace(wanted: Mapping[str, str | Sequence[str]]) -> None:
    drop(*parameters())
    for key, value in wanted.items():
        put(key, value)


def _show() -> None:
    st.query_params.from_dict(parameters())
