"""The parameters in the page's URL. The session holds them, and the address bar is their copy.

With each click a browser sends its address, which lacks any change whose answer is still on its
way. So the address is believed only when the user has gone somewhere.
"""

from collections.abc import Mapping, Sequence

import streamlit as st
from streamlit.runtime.scriptrunner import get_script_run_ctx

Parameters = dict[str, list[str]]


def open_page(path: str) -> None:
    """Called before each run of a page."""
    context = get_script_run_ctx()
    went_back_or_forward = context is not None and context.is_history_navigation
    if went_back_or_forward or st.session_state.get("query_page") != path:
        st.session_state["query"] = {key: st.query_params.get_all(key) for key in st.query_params}
        st.session_state["query_page"] = path
    _show()


def parameters() -> Parameters:
    """The result follows later changes, until the user goes somewhere else."""
    held: Parameters = st.session_state["query"]
    return held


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
