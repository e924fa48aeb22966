"""The Results page: saved runs and verifications, to open, export, label, delete and import.

Label and Delete are buttons on a run's own line, so they never depend on what is selected.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from attncore.analysis import defaults
from attncore.errors import InputError
from attncore.exchange.importing import add_results
from attncore.report import units
from attncore.report.text import trials
from attncore.report.text.runs import provenance, run_name
from attncore.result import FAILURES
from attncore.store import trash
from attncore.store.run_file import Run
from attncore.store.runs import Store
from attncore.store.trials import Saved, Verification, list_verifications
from pages.results.import_form import import_form
from pages.server import access
from pages.widgets import data, edits, query, text, url
from pages.widgets.downloads import export_menu, verification_menu

RUNS_ON_A_PAGE = 20


def titled(run: Saved) -> str:
    if isinstance(run, Verification):
        return f"{trials.verification_name(run)} · {trials.where_and_when(run)}"
    return f"{run_name(run)} · {provenance(run)}"


def toolbar(runs: list[Run]) -> list[str]:
    """Returns the ids of the runs that are ticked."""
    by_id = {run.id: run for run in runs}
    for missing in (name for name in data.named_runs() if name not in by_id):
        text.notice(f"The run {missing} is not here.", "warn")
    with st.container(horizontal=True, vertical_alignment="bottom"):
        hint = "Tick runs below to export them in one file, or search here"
        names = data.run_names(runs)
        ticked = url.several(
            "Runs", "run", names, placeholder=hint, label_visibility="collapsed", wrap=True
        )
        export_menu([by_id[name] for name in ticked])
        if not access.read_only() and st.button("Import", icon=":material/upload:"):
            import_file()
    return ticked


def listing(runs: list[Run], verifications: list[Verification], ticked: list[str]) -> None:
    first = 0
    if len(runs) > RUNS_ON_A_PAGE:
        pages = units.page_titles(len(runs), RUNS_ON_A_PAGE)
        last_ticked = [run.id for run in runs].index(ticked[-1]) if ticked else 0
        usual = list(pages)[last_ticked // RUNS_ON_A_PAGE]
        first = int(url.select("Runs shown", "from", pages, usual, width=200)) - 1
    shown: list[Saved] = [*runs[first : first + RUNS_ON_A_PAGE], *verifications]
    groups = {
        "Your runs and verifications": [each for each in shown if each.origin != "example"],
        "Examples that come with attncore": [each for each in shown if each.origin == "example"],
    }
    for heading, members in groups.items():
        if members:
            text.say(heading, "eyebrow")
        for each in members:
            if isinstance(each, Run):
                run_line(each, ticked)
            else:
                verification_line(each)


def line(saved: Saved) -> tuple[DeltaGenerator, ...]:
    """A box, and in it the places for a name, a tally and buttons."""
    box = st.container(border=True, gap="xxsmall", key=f"run_line_{saved.id}")
    about, counts, buttons = box.columns([5, 4, 3], gap="xsmall", vertical_alignment="center")
    about = about.container(horizontal=True, vertical_alignment="center", gap="xsmall", wrap=False)
    buttons = buttons.container(
        horizontal=True, horizontal_alignment="right", vertical_alignment="center"
    )
    if saved.origin != "example" and not access.read_only():
        with buttons:
            change_buttons(saved)
    return box, about, counts, buttons


def change_buttons(saved: Saved) -> None:
    button = partial(st.button, type="tertiary")
    if isinstance(saved, Run) and button("Label", f"label_{saved.id}", icon=":material/edit:"):
        relabel(saved)
    if button("Delete", f"delete_{saved.id}", icon=":material/delete:"):
        noun = "run" if isinstance(saved, Run) else "verification"
        st.dialog(f"Delete this {noun}?")(confirm_delete)(saved, noun)


def run_line(run: Run, ticked: list[str]) -> None:
    def tick(is_ticked: bool) -> None:
        others = [name for name in data.named_runs() if name != run.id]
        query.put("run", [*others, run.id] if is_ticked else others)
        query.note_edit("run")

    box, about, counts, buttons = line(run)
    watched = edits.watch(f"tick_{run.id}", run.id in ticked, tick)
    about.checkbox("Select", run.id in ticked, label_visibility="collapsed", **watched)
    with about.container(gap=None):
        text.say(run_name(run), "name")
        text.small(f"{', '.join(run.devices)} · {provenance(run)}")
    with counts:
        failures_first = sorted(run.statuses, key=lambda each: each[0] not in FAILURES)
        tally = ", ".join(f"{count:,} {status}" for status, count in failures_first)
        text.say(tally, "notice bad" if defaults.has_status(run, *FAILURES) else "")
    with buttons:
        data.open_link("overview/overview.py", "Open", run.id, icon=":material/arrow_forward:")
    if run.id in ticked:
        with box:
            text.small(versions(run))


def versions(run: Run) -> str:
    rows = run.table(["backend", "backend_version"]).to_pandas().dropna().drop_duplicates()
    parts = [*(f"torch {v}" for v in run.torch), *(f"driver {v}" for v in run.drivers)]
    parts += [f"{name} {version}" for name, version in rows.to_numpy() if version not in run.torch]
    return " · ".join([run.id, *parts])


def verification_line(verification: Verification) -> None:
    box, about, counts, buttons = line(verification)
    with about.container(gap=None):
        text.say(trials.verification_name(verification), "name")
        text.small(trials.where_and_when(verification))
    failures = trials.failures(verification)
    with counts:
        text.say(trials.tally(verification), "notice bad" if failures else "")
    with buttons:
        verification_menu(verification)
    with box.expander("Its trials", type="compact"):
        text.table(*trials.trials_table(verification))
        limits = trials.limits(verification.trials)
        text.small(trials.FIGURES_KEY, *limits, *failures, verification.id)


@st.dialog("Label this run")
def relabel(run: Run) -> None:
    text.say(titled(run))
    with st.form("relabel", border=False):
        label = st.text_input("Label", run.label, max_chars=80, placeholder="such as v2")
        if st.form_submit_button("Save label", type="primary"):
            change(lambda store: store.set_label(run, label))


def confirm_delete(run: Saved, noun: str) -> None:
    rows = (run.rows, "result") if isinstance(run, Run) else (len(run.trials), "trial")
    text.say(titled(run))
    text.say(f"It has {units.count(*rows)}. You can undo this for {trash.KEPT_DAYS} days.")
    text.small(run.id)

    def delete(store: Store) -> None:
        trash.move_to_trash(store, run)
        st.session_state["just_deleted"] = run.id
        query.put("run", [name for name in data.named_runs() if name != run.id])

    confirm(f"Delete {noun}", delete)


@st.dialog("Delete for good?")
def confirm_erase(deleted: trash.Deleted) -> None:
    text.say(titled(deleted.run))
    text.say("This cannot be undone.")
    confirm("Yes, delete it", partial(trash.erase, deleted=deleted))


def confirm(label: str, action: Callable[[Store], None]) -> None:
    with st.container(horizontal=True):
        confirmed = st.button(label, type="primary")
        if st.button("Keep it"):
            st.rerun()
    if confirmed:
        change(action)


@st.dialog("Import results", width="large")
def import_file() -> None:
    reading = import_form()

    def add(store: Store) -> None:
        assert reading
        here = store.list().runs
        runs = add_results(store, reading.table)
        query.put("run", [run.id for run in runs])
        query.drop("from")
        left_out = f", without {units.count(len(reading.skipped), 'skipped row')}"
        st.session_state["just_imported"] = [
            f"{run_name(run)} is here already, so nothing was added."
            if run in here
            else f"Imported {run_name(run)}{left_out if reading.skipped else ''}."
            for run in runs
        ]

    if st.button("Add to my runs", type="primary", disabled=not reading):
        change(add)


def change(action: Callable[[Store], None]) -> None:
    """Shows the page afresh after the action, or else says why it was refused."""
    try:
        action(access.writable_store())
    except InputError as error:
        text.notice(str(error), "bad")
    else:
        st.rerun()


def recently_deleted() -> None:
    if not (deleted := trash.list_trash(Store())):
        return
    if deleted[0].run.id == st.session_state.get("just_deleted"):
        with st.container(horizontal=True, vertical_alignment="center"):
            text.notice(f"Deleted {titled(deleted[0].run)}.")
            if st.button("Undo", key=f"undo_{deleted[0].folder.name}", icon=":material/undo:"):
                change(partial(trash.restore, deleted=deleted[0]))
    with st.expander(f"Recently deleted: {len(deleted):,}"):
        for each in deleted:
            with st.container(horizontal=True, vertical_alignment="center"):
                text.say(titled(each.run))
                if st.button("Restore", key=f"restore_{each.folder.name}"):
                    change(partial(trash.restore, deleted=each))
                if st.button("Delete for good", key=f"erase_{each.folder.name}"):
                    confirm_erase(each)


text.page_title(
    "Saved runs", "Everything that has been measured or imported here, to open or share."
)
st.html(Path(__file__).with_suffix(".css"))
found = Store().list()
verifications, unreadable = list_verifications(Store())
with st.container(gap="xsmall"):
    ticked_ids = toolbar(found.runs)
    with st.container(gap="xsmall"):  # the lines below keep their place as notices come and go
        for sentence in (*found.skipped, *unreadable):
            text.notice(f"Skipped: {sentence}", "warn")
        text.notice("\n".join(st.session_state.pop("just_imported", ())), "good")
        if access.read_only():
            text.notice(access.REFUSAL)
        else:
            recently_deleted()
    if not found.runs:
        text.empty("There are no results yet.\nMeasure some on the Run page, or import a file.")
    listing(found.runs, verifications, ticked_ids)
    text.small("" if access.read_only() else f"Your runs are kept in {Store().root}")
