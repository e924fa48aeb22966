"""A rough guess at how long measuring takes. It is shown as progress, and never stored."""

from attncore.cases.work import bytes_moved, flops
from attncore.jobs.plan import Plan, Task

_CALLS_PER_RESULT = 22
_FIXED_S = 0.2
_RATES = {"cuda": (3e14, 1e12), "cpu": (4e10, 5e9)}  # FLOP/s and bytes/s
STARTUP_S = 6.0
_RECENT_TASKS = 50


def task_seconds(plan: Plan, task: Task) -> float:
    flop_rate, byte_rate = _RATES[plan.machine.device_type]
    case = task.case.without_mask_mod  # most backends compute what such a mask hides
    call_s = flops(case) / flop_rate + bytes_moved(case) / byte_rate
    running = plan.runnable[task.case]
    compile_s = sum(choice.backend.compile_s for choice in running if not choice.kernel)
    return 0.01 + compile_s + len(running) * (_FIXED_S + _CALLS_PER_RESULT * call_s)


def plan_seconds(plan: Plan) -> float:
    tasks = plan.to_measure
    cards = max(min(len(plan.machines), len(tasks)), 1)
    return STARTUP_S + sum(task_seconds(plan, task) for task in tasks) / cards if tasks else 0.0


def seconds_left(guesses_s: list[float], spent_s: list[float]) -> float:
    """The guesses for the tasks that are left, at the pace of the most recent ones.

    The pace is a mean, since much of a run's time goes to the few tasks that compile a kernel.
    The first tasks compile the most, so until enough have run, the others count as on time.
    """
    done = len(spent_s)
    recent = slice(max(done - _RECENT_TASKS, 0), done)
    on_time_s = max(_RECENT_TASKS - done, 0) * sum(guesses_s) / len(guesses_s)
    pace = (sum(spent_s[recent]) + on_time_s) / (sum(guesses_s[recent]) + on_time_s)
    return pace * sum(guesses_s[done:])
