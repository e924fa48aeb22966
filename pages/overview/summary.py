"""Which runs and topics the Overview shows."""

from attncore.cases.workloads import WORKLOADS
from attncore.report import defaults, findings
from attncore.report.topics import Topic, topics_of
from attncore.store.runs import Run
from pages.widgets import data

CHART_HEIGHT = 250


def example_runs(examples: list[Run]) -> dict[str, Run]:
    """For each workload, the example that shows it best."""
    holders = {workload: defaults.best_first(examples, workload) for workload in WORKLOADS}
    return {workload: runs[0] for workload, runs in holders.items() if runs}


def workloads_of(run: Run) -> dict[str, Run]:
    return {workload: run for workload, _ in defaults.subjects_of(run)}


def topics_in(run_of: dict[str, Run], serving: bool) -> list[Topic]:
    """Runs are read a section at a time, so that the first charts do not wait for the others."""
    wanted = {w: run for w, run in run_of.items() if findings.is_serving(w) == serving}
    return [
        topic
        for run in dict.fromkeys(wanted.values())
        for topic in topics_of(run, data.frame_of((run,)))
        if wanted.get(topic.workload) == run
    ]
