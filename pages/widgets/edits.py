"""Showing a value of ours in a widget, and hearing of the user's edits and of nothing else.

A widget is never assigned a value. That would undo an edit that is on its way here, and a browser
that had not yet heard of it would send the old value with its next click, as if it were an edit.
A widget that holds another value is replaced by a new one instead.
"""

import secrets
from collections.abc import Callable, Mapping
from typing import Any

import streamlit as st


def watch(
    name: str, value: object, on_edit: Callable[[Any], None], labels: Mapping[str, str] = {}
) -> dict[str, Any]:
    """The arguments for a widget whose default is `value`. `labels` are those of its options."""
    state, known = st.session_state, st.session_state.setdefault("widgets", {})
    key, old_labels = known.get(name, (name, labels))
    options = value if isinstance(value, list) else [str(value)]
    # A browser knows an option by its label, so one that was renamed counts as another.
    is_renamed = any(old_labels.get(each) != labels.get(each) for each in options)
    if key not in state:  # it was off the page
        key = name
    if key in state and (is_renamed or state[key] != value):
        key = f"{name}#{secrets.token_hex(4)}"
    known[name] = (key, labels)
    return {"key": key, "on_change": lambda: on_edit(state[key])}
