"""Choosing a file to import, saying what it leaves unsaid, and seeing how it is read."""

import re
from collections.abc import Sequence
from dataclasses import replace

import streamlit as st
from streamlit.runtime.uploaded_file_manager import UploadedFile

from attncore.errors import InputError
from attncore.exchange.foreign.hints import Hints, parse_columns, parse_fixed
from attncore.exchange.foreign.meanings import NAMED_COLUMNS
from attncore.exchange.foreign.questions import Question, UnclearColumns
from attncore.exchange.importing import Reading, count_new, read_results
from attncore.report import units
from attncore.report.text.runs import import_preview
from attncore.store.runs import Store
from attncore.tables.reading import TABLE_SUFFIXES
from pages.widgets import text

_LEAVE_OUT = "leave it out"
_TIMES = ("time_s", "time_ms", "time_us", "fwd_ms", "bwd_ms", "total_ms")
_SKIPPED_SHOWN = 50


def import_form() -> Reading | None:
    """None until there is a file that can be read."""
    label = "A teammate's export, or the table of a benchmark or a timing script"
    file = st.file_uploader(label, [".parquet", ".json", *TABLE_SUFFIXES])
    if not file:
        return None
    with st.container(horizontal=True):
        unsaid = "if the table does not say"
        backend = st.text_input("Backend", placeholder=unsaid)
        device = st.text_input("Device", placeholder=unsaid)
        fixed = st.text_input("Held fixed (--set)", placeholder="heads=32/8 head_dim=128")
        renamed = st.text_input("Read columns as (--column)", placeholder="t=time_ms; n=batch")
    try:
        settings = parse_fixed(
            re.findall(r"[^\s;=]+\s*=\s*[^\s;]*|\S+", fixed.replace("--set", ""))
        )
        columns = parse_columns(filter(str.strip, renamed.split(";")), ())
        reading = _read_and_ask(file, Hints(backend, device, columns, settings))
        if reading:
            _preview(reading)
    except InputError as error:
        text.notice(str(error), "bad")
        return None
    return reading


def _read_and_ask(file: UploadedFile, hints: Hints, turn: int = 0) -> Reading | None:
    """Asks in turns, since an answer can raise another question."""
    outcome = _read(file, hints, f"reading_{turn}")
    if isinstance(outcome, Reading):
        return outcome
    answers = _ask_about(outcome.questions, f"meaning_{turn}_{file.file_id}")
    if answers is None:
        return None
    return _read_and_ask(file, replace(hints, columns={**hints.columns, **answers}), turn + 1)


def _read(file: UploadedFile, hints: Hints, kept_as: str) -> Reading | UnclearColumns:
    """The outcome is kept, since every click in the dialog runs this again."""
    key, outcome = st.session_state.get(kept_as, (None, None))
    if key != (file.file_id, hints):
        try:
            outcome = read_results(file.getvalue(), file.name, hints)
        except UnclearColumns as error:
            outcome = error.with_traceback(None)  # which would hold on to the whole table
        st.session_state[kept_as] = ((file.file_id, hints), outcome)
    assert isinstance(outcome, Reading | UnclearColumns)
    return outcome


def _ask_about(questions: Sequence[Question], key: str) -> dict[str, str | None] | None:
    """None until each has an answer. There is no default, since a column may change the case."""
    text.notice("Say what these columns hold. Leave one out only if it does not change the case.")
    answers: dict[str, str | None] = {}
    with st.container(horizontal=True):
        for question in questions:
            times = _TIMES if question.may_be_time else ()
            meanings = dict.fromkeys([*question.meanings, *NAMED_COLUMNS.values(), *times])
            with st.container(width=260, gap="xxsmall"):
                text.say(question.heading, "name")
                answer = st.selectbox(
                    "Meaning",
                    [*meanings, _LEAVE_OUT],
                    index=None,
                    key=f"{key}_{question.heading}",
                    label_visibility="collapsed",
                )
                text.small(f"It holds {question.values}.", question.doubt)
            if answer:
                answers[question.heading] = None if answer == _LEAVE_OUT else answer
    return answers if len(answers) == len(questions) else None


def _preview(reading: Reading) -> None:
    rows, new = reading.preview(), count_new(Store(), reading.table)
    first = f" These are the file's first {len(rows)}." if len(rows) < len(reading.table) else ""
    text.say(import_preview(new, len(reading.table)) + first)
    st.dataframe(rows, height=min(38 + 35 * len(rows), 220))
    text.small(*reading.remarks)
    if skipped := reading.skipped:
        text.notice(
            f"{units.count(len(skipped), 'row')} will be skipped, wholly or in part.", "warn"
        )
        with st.container(height=110 if skipped[3:] else "content", border=False, gap=None):
            for sentence in skipped[:_SKIPPED_SHOWN]:
                text.small(sentence)
