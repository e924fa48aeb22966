"""The parameters in the page's URL. The session holds them, and the address bar is their copy.

With each click a browser sends its address, which lacks any change whose answer is still on its
way. So the address is believed only when the user has gone somewhere.
"""

from collections.abc import Mapping, Sequence

import streamlit as st
from streamlit.runtime.scriptrunner import get_script_run_ctx


def open_page(path: str, resumes: bool) -> bool:
    """Called before each run of a page. Unless a link says otherwise, one that `resumes` is found
    as it was left, and any other with what the user set on it.

    Returns whether the user went back or forward within this page.
    """
    context = get_script_run_ctx()
    went_back_or_forward = context is not None and context.is_history_navigation
    is_same_page = st.session_state.get("query_page") == path
    if went_back_or_forward or not is_same_page:
        given = {key: st.query_params.get_all(key) for key in st.query_params}
        by_page = st.session_state.setdefault("queries", {})
        edited = st.session_state.setdefault("edited_keys", {}).setdefault(path, set())
        if went_back_or_forward:
            by_page[path] = given
        elif given:
            by_page[path] = given
            edited.clear()
        else:
            held = by_page.get(path, {})
            by_page[path] = {key: held[key] for key in held if resumes or key in edited}
        st.session_state.update(visit={}, query_page=path)
    _show()
    return went_back_or_forward and is_same_page


def note_edit(*keys: str) -> None:
    """The user set these, where the page's other parameters are its defaults or a link's."""
    st.session_state["edited_keys"][st.session_state["query_page"]].update(keys)


def forget_other_pages() -> None:
    """What was set there was about other runs than the one that the user now turns to."""
    for path, keys in st.session_state["edited_keys"].items():
        if path != st.session_state["query_page"]:
            keys.clear()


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
