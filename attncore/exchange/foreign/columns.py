"""Settles what each column of a table means, as far as its headings and the user say."""

from dataclasses import dataclass, field, replace

from attncore.cases.headings import says_nothing
from attncore.errors import InputError, unknown
from attncore.exchange.foreign.hints import Hints
from attncore.exchange.foreign.meanings import (
    NAMED_COLUMNS,
    NOTE,
    Time,
    is_other_measure,
    rate_of,
    recognise,
    time_of,
)
from attncore.exchange.foreign.tools import Tool, tool_of
from attncore.tables.table import Cells, Table, plain, summary_word


@dataclass
class Layout:
    """A table, and what its columns hold."""

    table: Table
    tool: str = ""  # the benchmark that wrote it, if we know it
    named: dict[str, str] = field(default_factory=dict)  # a heading for each of NAMED_COLUMNS
    times: dict[str, Time] = field(default_factory=dict)  # by heading
    chosen: set[str] = field(default_factory=set)  # the headings that the user gave
    unknown: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    skipped: list[tuple[int, str]] = field(default_factory=list)  # a row's number, and why


def layout_of(table: Table, hints: Hints) -> Layout:
    layout = Layout(table)
    _apply_hints(layout, hints)
    if tool := tool_of(layout.table):
        layout.tool = tool.name
    _translate(layout, tool)
    _take_context(layout)
    table = layout.table
    if not table.rows:
        return layout
    _name_columns(layout)
    _find_times(layout, tool)
    rest = [h for h in table.headings if h not in (*layout.named.values(), *layout.times, NOTE)]
    layout.unknown = [
        heading
        for heading in rest
        if not (heading in layout.ignored or says_nothing(table, heading))
        and not is_other_measure(heading)
    ]
    layout.ignored = list(dict.fromkeys([*layout.ignored, *rest]))
    if not (layout.times or layout.unknown):
        rates = ", and rates alone do not give one" if "flop" in "".join(rest).lower() else ""
        raise InputError(
            f"{table.source}: found no column of times, such as time(ms) or fwd_ms{rates}"
        )
    return layout


def _apply_hints(layout: Layout, hints: Hints) -> None:
    """Renames and drops columns as the user asks."""
    table = layout.table
    renamed: dict[str, str | None] = {}
    by_plain = {plain(heading): heading for heading in table.headings}
    for given, meaning in hints.columns.items():
        if not (heading := given if given in table.headings else by_plain.get(plain(given))):
            raise InputError(f"{table.source}: {unknown('column', given, table.headings)}")
        if meaning and not recognise(meaning):
            known = [*dict.fromkeys(NAMED_COLUMNS.values()), "time_ms", "fwd_ms", "NAME (ms)"]
            raise InputError(f"column {heading!r}: {unknown('meaning', meaning, known)}")
        if meaning and meaning in renamed.values():
            raise InputError(f"two columns cannot both be read as {meaning}")
        renamed[heading] = meaning
    layout.chosen = {meaning for meaning in renamed.values() if meaning}
    # A chosen column replaces its namesake.
    renamed = dict.fromkeys(layout.chosen & set(table.headings)) | renamed
    layout.ignored += [heading for heading, meaning in renamed.items() if not meaning]
    layout.table = _renamed(table, renamed)


def _renamed(table: Table, renamed: dict[str, str | None]) -> Table:
    def row(cells: Cells) -> Cells:
        return {new: cell for old, cell in cells.items() if (new := renamed.get(old, old))}

    headings = [new for old in table.headings if (new := renamed.get(old, old))]
    return replace(table, headings=headings, rows=[(n, row(cells)) for n, cells in table.rows])


def _translate(layout: Layout, tool: Tool | None) -> None:
    """Keeps the rows that time one case each, and the columns that have values in those."""
    table, kept = layout.table, []
    for number, given in table.rows:
        cells = dict(given)
        try:
            if word := summary_word(cells):
                raise InputError(f"{word!r} sums up other rows")
            if tool:
                tool.translate(cells)
        except InputError as error:
            layout.skipped.append((number, str(error)))
        else:
            kept.append((number, cells))
    used = dict.fromkeys(heading for _, cells in kept for heading in cells)
    in_order = [heading for heading in dict.fromkeys([*table.headings, *used]) if heading in used]
    layout.table = replace(table, headings=in_order, rows=kept)
    if tool:
        unused = [heading for heading in in_order if heading in tool.ignored.split()]
        layout.ignored += unused
        layout.table = _renamed(layout.table, dict.fromkeys(unused) | tool.renamed)


def _take_context(layout: Layout) -> None:
    """What a JSON file says once, beside its rows, holds for each of them."""
    table = layout.table
    present = {NAMED_COLUMNS.get(plain(heading)) for heading in table.headings}
    shared: Cells = {}
    for key, value in table.context.items():
        name = NAMED_COLUMNS.get(plain(key))
        if name and name not in (*present, "success", "error"):
            shared[key] = value
            present.add(name)
        elif not name:
            layout.ignored.append(key)
    rows = [(number, cells | shared) for number, cells in table.rows]
    layout.table = replace(table, headings=[*table.headings, *shared], rows=rows)


def _name_columns(layout: Layout) -> None:
    """A column that the user chose for a field takes the place of any other."""
    table, chosen = layout.table, layout.chosen
    taken = {NAMED_COLUMNS.get(plain(heading)) for heading in chosen} - {None}
    replaced = [
        h for h in table.headings if NAMED_COLUMNS.get(plain(h)) in taken and h not in chosen
    ]
    layout.ignored += replaced
    headings = [h for h in table.headings if h not in replaced and not h.startswith("#")]
    layout.named = replace(table, headings=headings).columns(NAMED_COLUMNS)


def _find_times(layout: Layout, tool: Tool | None) -> None:
    chosen = layout.chosen
    headings = [heading for heading in layout.table.headings if not heading.startswith("#")]
    times = {heading: time for heading in headings if (time := time_of(heading))}
    if not times and tool and tool.gives_rates:
        times = {heading: rate for heading in headings if (rate := rate_of(heading))}
    # Beside a column of backends, or of plain times, `plan_ms` is not the time of a backend.
    if "backend" in layout.named or any(not time.backend for time in times.values()):
        times = {h: time for h, time in times.items() if not time.backend or h in chosen}
    # A total is of both passes only beside the time of one of them, or on the user's word.
    with_a_pass = {time.backend for time in times.values() if time.phase}
    for heading, time in times.items():
        if time.is_total and not time.phase and (time.backend in with_a_pass or heading in chosen):
            times[heading] = replace(time, phase="fwd_bwd")
    seen: dict[tuple[str, str | None], str] = {}
    for heading in sorted(times, key=lambda h: (h not in chosen, not times[h].is_median)):
        time = times[heading]
        first = seen.setdefault((time.backend, time.phase), heading)
        if first != heading and (first in chosen or times[first].is_median > time.is_median):
            layout.ignored.append(heading)
        elif first != heading:
            raise InputError(f"{layout.table.source}: {first!r} and {heading!r} are both its time")
    layout.times = {h: time for h, time in times.items() if h in seen.values()}
