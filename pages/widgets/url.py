"""Widgets whose state is the page's URL, so that a link restores the view.

The URL holds values and not labels, and a value that the data at hand lacks gives the default.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import streamlit as st

from pages.widgets import edits, query

Options = Mapping[str, str] | Sequence[str]  # values, with or without a label for each


def select(label: str, key: str, options: Options, default: str | None = None, **more: Any) -> str:
    labels = _labels(options)
    value = _one_of(labels, key, default)
    arguments = _bound(key, value, labels, **more)
    st.selectbox(label, list(labels), list(labels).index(value), labels.__getitem__, **arguments)
    return value


def switch(label: str, key: str, options: Options, default: str | None = None, **more: Any) -> str:
    """Its labels are read as Markdown, so they must be our own words."""
    labels = _labels(options)
    value = _one_of(labels, key, default)
    arguments = _bound(key, value, labels, format_func=labels.__getitem__, **more)
    st.segmented_control(label, list(labels), default=value, required=True, **arguments)
    return value


def several(
    label: str, key: str, options: Options, default: Iterable[str] = (), **more: Any
) -> list[str]:
    labels = _labels(options)
    values = [value for value in dict.fromkeys(query.get_all(key) or default) if value in labels]
    arguments = _bound(key, values, labels, select_all=False, **more)
    st.multiselect(label, list(labels), values, labels.__getitem__, **arguments)
    return values


def entry(label: str, key: str, default: str = "", **more: Any) -> str:
    value = query.get(key, default)
    st.text_input(label, value, **_bound(key, value, **more))
    return value


def toggle(label: str, key: str, **more: Any) -> bool:
    value = query.get(key) == "True"
    st.toggle(label, value, **_bound(key, value, **more))
    return value


def _labels(options: Options) -> Mapping[str, str]:
    return options if isinstance(options, Mapping) else {value: value for value in options}


def _one_of(labels: Mapping[str, str], key: str, default: str | None) -> str:
    return next(str(each) for each in (query.get(key), default, *labels) if each in labels)


def _bound(
    key: str,
    value: object,
    labels: Mapping[str, str] = {},
    resets: Sequence[str] = (),
    on_change: Callable[[], None] = lambda: None,
    **more: Any,
) -> dict[str, Any]:
    """A widget's arguments. An edit puts the keys in `resets` back to their defaults, and then
    calls `on_change`."""

    def write(chosen: object) -> None:
        query.put(key, chosen if isinstance(chosen, list) else str(chosen))
        query.drop(*resets)
        query.note_edit(key)
        on_change()

    return edits.watch(f"url_{key}", value, write, labels) | more
