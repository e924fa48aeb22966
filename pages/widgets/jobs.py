"""The jobs in the results folder: progress, a chart that fills in, and what can be done to each."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import streamlit as st

from attncore.analysis.slices import default_slice
from attncore.analysis.views import View, has_failures, load_frame
from attncore.errors import InputError
from attncore.jobs.background import Job, list_jobs
from attncore.report import units
from attncore.report.charts.style import Figure
from attncore.report.charts.trend import trend_figure
from attncore.report.text.accuracy import verdict
from attncore.report.text.fields import scope
from attncore.store.runs import Store
from pages.server import access
from pages.widgets import data, query, text
from pages.widgets.charts import chart

_ENDED_SHOWN = 3
_SHARE_OF_TIME = 0.1


class Picture(NamedTuple):
    verdict: str
    failed: bool
    figure: Figure | None
    caption: str


def jobs_panel(in_brief: bool = False) -> None:
    """In brief, it has only a line for each active job. It polls only while there is one."""
    active = any(job.active for job in list_jobs(Store()))
    if active or not in_brief:
        st.fragment(_jobs, run_every=1.5 if active else None)(active, in_brief)


def launch(start: Callable[[Store], Job]) -> None:
    """Starts a job from a page. The other pages then open on its results, without old filters."""
    start(access.writable_store())
    query.forget_other_pages()


def _title(job: Job) -> str:
    return " · ".join(filter(None, (job.suite, job.label, job.state)))


def _progress(job: Job) -> str:
    of_all = f"results, {job.cached:,} cached" if job.kind == "run" else "trials"
    done = f"{job.done:,} of {job.total:,} {of_all}" if job.total else ""
    left = f"about {units.roughly(job.seconds_left)} left" if job.seconds_left else ""
    return " · ".join(filter(None, (done, left, job.activity))) if job.active else done


def _jobs(polling: bool, in_brief: bool) -> None:
    jobs = list_jobs(Store())
    active = [job for job in reversed(jobs) if job.active]
    if polling != bool(active):
        st.rerun()
    if in_brief:
        text.notice("\n".join(f"{_title(job)} · {_progress(job)}" for job in active))
        return
    ended = [job for job in jobs if not job.active]
    shown = [job for n, job in enumerate(ended) if n < _ENDED_SHOWN or job.state != "finished"]
    for n, job in enumerate(active + shown):
        with st.container(border=True, key=f"job_{job.id}", gap="xsmall"):
            _job(job, with_chart=n == 0)
    if not jobs:
        text.empty(
            "A run's progress and its chart appear here.\n"
            "It goes on if you close this tab or stop the dashboard."
        )


def _job(job: Job, with_chart: bool) -> None:
    if later := job.finished_by(Store()):
        note = "It was stopped, and a later run finished its cases."
        job = replace(job, state="finished", run_id=later.id, total=0, error=None, resume_note=note)
    has_results = bool(job.run_id and (job.done or later))
    is_gone = has_results and not job.active and not _is_stored(job.run_id)
    with st.container(horizontal=True, vertical_alignment="center"):
        text.say(_title(job), "finding")
        if job.run_id and has_results and not is_gone:
            data.open_link("explore.py", "Explore", job.run_id)
        if not access.read_only():
            _buttons(job)
    if job.active:
        st.progress(job.done / job.total if job.total else 0.0)
    text.small(_progress(job), job.resume_note, "Its run is no longer here." if is_gone else "")
    if job.error and not access.read_only():  # it may hold this machine's paths
        text.notice(job.error, "bad")
    if job.run_id and with_chart and not is_gone:
        _latest(job)


def _is_stored(run_id: str | None) -> bool:
    return any(run.id == run_id for run in Store().list().runs)


def _buttons(job: Job) -> None:
    if job.active:
        if st.button("Cancel", key=f"cancel_{job.id}"):
            access.writable_store()
            job.cancel()
        return
    if job.state != "finished" and st.button("Resume", key=f"resume_{job.id}"):
        launch(job.resume)
        st.rerun()
    if st.button("Dismiss", key=f"dismiss_{job.id}", help="Its results stay."):
        access.writable_store()
        job.dismiss()
        st.rerun()


def _latest(job: Job) -> None:
    """Reading a growing run takes the job's CPU too, so it gets a tenth of the time at most."""
    key, now = f"progress_{job.id}", time.monotonic()
    due, state, picture = st.session_state.get(key, (0, None, None))
    if state != (job.active, job.done) and (now > due or not job.active):
        picture = _picture(job)
        due = now + (time.monotonic() - now) / _SHARE_OF_TIME
        st.session_state[key] = (due, picture and (job.active, job.done), picture)
    if picture:
        text.notice(picture.verdict, "bad" if picture.failed else "info")
        if picture.figure:
            chart(picture.figure, "live", clickable=False)
            text.small(picture.caption)


def _picture(job: Job) -> Picture | None:
    """The workload that was measured last, and in it the slice with the most results."""
    try:
        frame = load_frame([Store().find(job.run_id)])
    except InputError:  # it has no rows yet, or was deleted
        return None
    last = frame.iloc[-1]
    same = (frame["workload"] == last["workload"]) & (frame["device"] == last["device"])
    part = default_slice(View.of(frame[same]))
    caption = f"{last['workload']} · {scope(part.view, part.axes)}"
    return Picture(verdict(frame), has_failures(frame), trend_figure(part, "time_us", 340), caption)
