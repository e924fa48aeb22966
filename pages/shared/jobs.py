"""The jobs in the results folder: progress, a chart that fills in, and what can be done to each."""

import streamlit as st

from attncore.errors import InputError
from attncore.jobs.background import Job, list_jobs
from attncore.report import findings, units
from attncore.report.figures.trend import trend_figure
from attncore.report.frames import View, load_frame
from attncore.report.slices import default_slice
from attncore.store.runs import Run, Store
from pages.shared import access, text
from pages.shared.charts import chart

_ENDED_SHOWN = 3


def jobs_panel() -> None:
    """Polls only while a job is active."""
    active = any(job.active for job in list_jobs(Store()))
    st.fragment(_jobs, run_every=1.5 if active else None)(active)


def _jobs(polling: bool) -> None:
    jobs = list_jobs(Store())
    active = [job for job in reversed(jobs) if job.active]
    if polling != bool(active):
        st.rerun()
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
    run = _run_of(job)
    with st.container(horizontal=True, vertical_alignment="center"):
        text.say(" · ".join(filter(None, (job.suite, job.label, job.state))), "finding")
        if run:
            st.page_link("explore.py", label="Explore", query_params={"run": run.id})
        if not access.read_only():
            _buttons(job)
    counts = f"{job.done:,} of {job.total:,} results, {job.cached:,} cached" if job.total else ""
    left = f"about {units.roughly(job.seconds_left)} left" if job.seconds_left else ""
    if job.active:
        st.progress(job.done / job.total if job.total else 0.0)
    text.small(" · ".join(filter(None, (counts, *((left, job.activity) if job.active else ())))))
    text.notice(job.error or "", "bad")
    if run and with_chart:
        _latest(run)


def _buttons(job: Job) -> None:
    if job.active:
        if st.button("Cancel", key=f"cancel_{job.id}"):
            access.writable_store()
            job.cancel()
        return
    if job.state != "finished" and st.button("Resume", key=f"resume_{job.id}"):
        job.resume(access.writable_store())
        st.rerun()
    if st.button("Dismiss", key=f"dismiss_{job.id}", help="Its results stay."):
        access.writable_store()
        job.dismiss()
        st.rerun()


def _run_of(job: Job) -> Run | None:
    try:
        return Store().find(job.run_id) if job.run_id else None
    except InputError:  # it has no rows yet, or was deleted
        return None


def _latest(run: Run) -> None:
    """The workload that was measured last, and in it the slice with the most results."""
    try:
        frame = load_frame([run])
    except InputError:  # it was replaced while we read it
        return
    text.notice(findings.verdict(frame), "bad" if findings.has_failures(frame) else "good")
    workload = frame["workload"].iloc[-1]
    part = default_slice(View.of(frame[frame["workload"] == workload]))
    if figure := trend_figure(part, "time_us", height=320):
        chart(figure, "live", clickable=False)
        text.small(f"{workload} · {part.caption}")
