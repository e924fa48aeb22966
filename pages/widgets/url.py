"""Widgets whose state is the page's URL, so that a link restores the view.

The URL holds values and not labels, and a value that the data at hand lacks gives the default.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import streamlit as st

Options = Mapping[str, str] | Sequence[str]  # values, with or without a label for each
Widget = Callable[..., object]


def select(label: str, key: str, options: Options, default: str | None = None, **more: Any) -> str:
    return _one_of(st.selectbox, label, key, options, default, **more)


def switch(label: str, key: str, options: Options, default: str | None = None, **more: Any) -> str:
    """Its labels are read as Markdown, so they must be our own words."""
    return _one_of(st.segmented_control, label, key, options, default, required=True, **more)


def several(
    label: str, key: str, options: Options, default: Iterable[str] = (), **more: Any
) -> list[str]:
    labels = _labels(options)
    given = st.query_params.get_all(key) if key in st.query_params else default
    values = [value for value in dict.fromkeys(given) if value in labels]
    arguments = _bound(key, values, select_all=False, **more)
    st.multiselect(label, list(labels), format_func=labels.__getitem__, **arguments)
    return values


def entry(label: str, key: str, default: str = "", **more: Any) -> str:
    value = st.query_params.get(key, default)
    st.text_input(label, **_bound(key, value, **more))
    return value


def toggle(label: str, key: str, **more: Any) -> bool:
    value = st.query_params.get(key) == "True"
    st.toggle(label, **_bound(key, value, **more))
    return value


def pin(key: str, values: Sequence[str]) -> None:
    """Writes a default into the URL, for one that would change as runs are added."""
    if st.query_params.get_all(key) != list(values):
        st.query_params[key] = values


def _labels(options: Options) -> Mapping[str, str]:
    return options if isinstance(options, Mapping) else {value: value for value in options}


def _one_of(
    widget: Widget, label: str, key: str, options: Options, default: str | None, **more: Any
) -> str:
    labels = _labels(options)
    wanted = (st.query_params.get(key), default, *labels)
    value = next(str(each) for each in wanted if each in labels)
    widget(label, list(labels), format_func=labels.__getitem__, **_bound(key, value, **more))
    return value


def _bound(
    key: str, value: object, on_change: Callable[[], None] = lambda: None, **more: Any
) -> dict[str, Any]:
    """A widget's arguments. `on_change` is called once the URL has the new value."""
    widget = f"url_{key}"

    def write() -> None:
        chosen = st.session_state[widget]
        st.query_params[key] = (chosen or "") if isinstance(chosen, list) else str(chosen)
        on_change()

    # On every run: a widget that was off the page, or whose labels changed, has lost its value.
    st.session_state[widget] = value
    return {"key": widget, "on_change": write, **more}
