"""Carrying out a plan on a cluster. Only the driver writes, and it writes each case once."""

import time
from collections import Counter, deque
from dataclasses import replace

from ray.exceptions import RayError

from attncore.cases.build import full_window
from attncore.cases.case import Case
from attncore.cases.describe import describe
from attncore.errors import InputError
from attncore.jobs.estimate import plan_seconds, task_seconds
from attncore.jobs.execute import Progress, Report, save_run, task_rows
from attncore.jobs.plan import Plan, Task
from attncore.jobs.ray.card import Measured
from attncore.jobs.ray.cluster import CardHandle, Cluster
from attncore.measure.messages import without_colour
from attncore.result import Result, Status
from attncore.store.run_file import Run
from attncore.store.runs import Store
from attncore.store.schema import Row
from attncore.store.writer import RunWriter

_MAX_LOSSES = 3  # of one case, which by then is the likely cause


def run_on_cluster(plan: Plan, store: Store, cluster: Cluster, report: Report) -> Run:
    dispatcher = _Dispatcher(plan, cluster, report)
    return save_run(plan, store, dispatcher.measure, dispatcher.output)


class _Dispatcher:
    def __init__(self, plan: Plan, cluster: Cluster, report: Report) -> None:
        self._plan, self._cluster, self._report = plan, cluster, report
        # Each task is sent with a plan, so that one holds nothing that grows with the suite.
        request = replace(plan.request, suite=replace(plan.request.suite, sweeps=()))
        self._sent = replace(plan, request=request, tasks=[], cached={}, loaded=frozenset())
        self._sent = replace(self._sent, machines=(), resumes=None)
        self._queue = deque(_for_one_card(plan.to_measure))
        self._losses: Counter[Case] = Counter()
        self._printed: dict[CardHandle, str] = {}
        self._events: list[str] = []

    def output(self) -> str:
        nodes = [f"Node {n[:8]} was left out: {why}" for n, why in self._cluster.left_out.items()]
        return "\n".join(filter(None, [*nodes, *self._events, *self._printed.values()]))

    def measure(self, writer: RunWriter, progress: Progress) -> None:
        plan, cluster, began = self._plan, self._cluster, time.monotonic()
        total_s, done_s = sum(task_seconds(plan, task) for task in plan.to_measure), 0.0
        progress.seconds_left = plan_seconds(plan)
        while self._queue or any(card.tasks for card in cluster.cards):
            self._hand_out()
            busy = [describe(card.tasks[0].case) for card in cluster.cards if card.tasks]
            progress.waiting = not busy
            shown = busy if len(busy) <= 2 else [*busy[:2], "…"]
            progress.activity = "; ".join(shown) or "waiting for a card"
            self._report(progress)
            progress.rows = []
            for card, answer in cluster.answers():
                task = card.tasks[0]
                if rows := self._rows(card, answer, writer):
                    writer.append(rows)
                    progress.rows += rows
                    progress.done += len(rows)
                    done_s += task_seconds(plan, task)
                    progress.seconds_left = (time.monotonic() - began) * (total_s / done_s - 1)
        progress.activity, progress.seconds_left = "", 0
        self._report(progress)

    def _hand_out(self) -> None:
        for card in self._cluster.cards:
            if card.call is None and not card.claimed and self._plan.needs_device_alone:
                card.call = card.actor.claim.remote()
            elif card.call is None and (card.tasks or self._queue):
                card.tasks = card.tasks or self._queue.popleft()
                card.call = card.actor.measure.remote(self._sent, card.tasks[0])

    def _rows(self, card: CardHandle, answer: Measured | RayError, writer: RunWriter) -> list[Row]:
        """The rows of a card's answer. If the card was lost, its case is queued again instead."""
        task = card.tasks.pop(0)
        if not isinstance(answer, RayError):
            self._printed[card] = answer.printed
            writer.add_loaded(answer.loaded)
            return answer.rows
        if isinstance(cause := getattr(answer, "cause", None), InputError):
            raise InputError(str(cause))
        self._losses[task.case] += 1
        why = without_colour(str(answer))
        self._events.append(f"Node {card.node[:8]} was lost during {describe(task.case)}: {why}")
        again = self._losses[task.case] < _MAX_LOSSES
        if left := [task, *card.tasks] if again else card.tasks:
            self._queue.appendleft(left)
        if again or not card.machine:
            return []
        lost = Result(Status.CRASHED, f"its Ray actor was lost {_MAX_LOSSES} times")
        there = replace(self._plan, machine=card.machine)
        return task_rows(there, task, {choice.name: lost for choice in task.choices})


def _for_one_card(tasks: list[Task]) -> list[list[Task]]:
    """A sliding-tile case's speedup is against its full window, so they share a card."""
    groups: dict[Case, list[Task]] = {}
    for task in tasks:
        groups.setdefault(full_window(task.case), []).append(task)
    return list(groups.values())
