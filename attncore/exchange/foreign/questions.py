"""Asks the user about the columns whose meaning would otherwise be a guess."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from attncore.cases.headings import may_change_case, nearest_name
from attncore.cases.parsers import phase_name
from attncore.errors import InputError
from attncore.exchange.foreign.columns import Layout
from attncore.exchange.foreign.hints import Hints
from attncore.exchange.foreign.meanings import NAMED_COLUMNS, Time, time_of
from attncore.tables.table import Table, some_of

_PASSES = ("fwd", "bwd", "fwd+bwd")
_BACKWARD = re.compile("backward|bwd", re.IGNORECASE)
_BYTES = re.compile(r"(?<![a-z])([kmg]i?b|bytes)(?![a-z])", re.IGNORECASE)
_AMOUNT = re.compile(r"\d[\d.,e+-]*\s*(\w?s\b.*|\(?(±|\+/?-).*)?", re.IGNORECASE)


@dataclass(frozen=True)
class Question:
    heading: str
    values: str  # the first few that differ
    doubt: str  # why it is asked, in sentences
    advice: str  # how to answer on the command line
    meanings: Sequence[str] = ()  # the answers that suit this column in particular
    may_be_time: bool = False


class UnclearColumns(InputError):
    """The user has to say what these hold."""

    def __init__(self, filename: str, questions: Sequence[Question]) -> None:
        lines = [
            f"  {each.heading!r} holds {each.values}. {each.doubt} {each.advice}"
            for each in questions
        ]
        these = "these columns are" if questions[1:] else "this column is"
        super().__init__("\n".join([f"{filename}: say what {these}.", *lines]))
        self.questions = questions


def require_answers(layouts: Sequence[Layout], hints: Hints, filename: str) -> None:
    """Asks about the columns of all of a file's tables at once."""
    times = [time for layout in layouts for time in layout.times.values()]
    has_passes = any(time.phase or time.has_vague_pass for time in times)
    has_passes |= any("phase" in layout.named for layout in layouts)
    questions: dict[str, Question] = {}
    for layout in layouts:
        for question in _questions(layout, hints, has_passes):
            questions.setdefault(question.heading, question)
    if questions:
        raise UnclearColumns(filename, list(questions.values()))
    for layout in layouts:
        _refuse_backward_by_title(layout, hints, is_alone=len(layouts) == 1)


def _questions(layout: Layout, hints: Hints, has_passes: bool) -> Iterator[Question]:
    """`has_passes` says that some other time in the file has a pass, or speaks of one."""
    table, phases = layout.table, layout.named.get("phase")
    if phases and phases not in layout.chosen and not any(map(_is_pass, table.values(phases))):
        yield _about_phases(layout, phases)
    needs_pass = has_passes and not (phases or "phase" in hints.fixed)
    for heading in table.headings:
        time = None if heading in layout.chosen else layout.times.get(heading)
        if heading in layout.unknown:
            yield _about_unknown(table, heading, needs_pass)
        elif time and time.names_a_case:
            yield _about_kind_of_case(table, heading, time)
        elif time and needs_pass and not time.phase:
            meanings, how = _as_times(heading, time, needs_pass)
            doubt = "It does not say which pass it times."
            advice = f"Leave it out with --ignore, or say {how}."
            yield Question(heading, _values(table, heading), doubt, advice, meanings)


def _about_unknown(table: Table, heading: str, needs_pass: bool) -> Question:
    time, nearest = time_of(heading), nearest_name(heading, NAMED_COLUMNS)
    doubt = "It is an unknown column" + (f"; did you mean {nearest!r}?" if nearest else ".")
    meanings, advice = [nearest] if nearest else [], "Leave it out with --ignore."
    has_amounts = any(_AMOUNT.fullmatch(str(value)) for value in table.values(heading))
    if may_be_time := has_amounts and not _BYTES.search(heading):
        times, how = _as_times(heading, time or Time(None, backend=heading), needs_pass)
        meanings += times
        advice = f"Leave it out with --ignore, or for a backend's times say {how}."
    if not time and may_change_case(table, heading):
        doubt += " It may describe the case."
        advice = f"Say which field it is, as in --column '{heading}=FIELD'."
    return Question(heading, _values(table, heading), doubt, advice, meanings, may_be_time)


def _as_times(heading: str, time: Time, needs_pass: bool) -> tuple[list[str], str]:
    """The meanings that read a column as times, and the option that gives one."""
    if not time.phase and (needs_pass or time.has_vague_pass):
        option = f"--column '{heading}={time.heading_for('PASS')}'"
        return [*map(time.heading_for, _PASSES)], f"{option}, where PASS is fwd, bwd or fwd+bwd"
    meaning = time.heading_for(time.phase or "")
    return [meaning], f"--column '{heading}={meaning}'"


def _about_phases(layout: Layout, heading: str) -> Question:
    """Scripts put all kinds of things under `mode`."""
    values, doubt = _values(layout.table, heading), "These are not forward or backward passes."
    if "backend" in layout.named or any(time.backend for time in layout.times.values()):
        advice = "Leave it out with --ignore, if it does not change the case."
        return Question(heading, values, doubt, advice)
    advice = f"If they name backends, say --column '{heading}=backend'."
    return Question(heading, values, doubt, advice, ["backend"])


def _about_kind_of_case(table: Table, heading: str, time: Time) -> Question:
    meaning = time.heading_for(time.phase or "fwd")
    doubt = f"{time.backend!r} is a kind of case, not a backend, so take one such column at a time."
    advice = f"Say --column '{heading}={meaning}', give the case with --set, and --ignore the rest."
    return Question(heading, _values(table, heading), doubt, advice, [meaning])


def _refuse_backward_by_title(layout: Layout, hints: Hints, is_alone: bool) -> None:
    """A time with no pass is forward, unless the name or the title of its table casts doubt."""
    table = layout.table
    if "phase" in layout.named or "phase" in hints.fixed:
        return
    passless = [heading for heading, time in layout.times.items() if not time.phase]
    if passless and (word := _BACKWARD.search(f"{table.source} {table.title}")):
        fix = "give --set phase=" if is_alone else "add a column phase, with "
        raise InputError(
            f"{table.source}: its name or title says {word[0]!r}, but {passless[0]!r} does not "
            f"say which pass it times; {fix}fwd, bwd or fwd_bwd"
        )


def _values(table: Table, heading: str) -> str:
    shown = dict.fromkeys(" ".join(str(value).split()) for value in table.values(heading))
    return some_of([text if len(text) <= 30 else f"{text[:30]}…" for text in shown])


def _is_pass(value: object) -> bool:
    with suppress(InputError):
        return bool(phase_name(value))
    return False
