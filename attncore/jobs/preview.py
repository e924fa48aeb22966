"""What a plan will come to, as far as can be said before anything is measured."""

from dataclasses import dataclass
from enum import StrEnum

from attncore.backends.choice import Choice
from attncore.backends.footprint import needed_bytes
from attncore.backends.layout import Layout
from attncore.backends.table import BACKENDS
from attncore.cases.case import Case
from attncore.jobs.plan import Plan, plan_for
from attncore.jobs.probe import Availability, Machine, probe
from attncore.jobs.request import Request
from attncore.jobs.reuse import with_reused_results
from attncore.jobs.supervisor import Supervisor
from attncore.store.runs import Store


class Outlook(StrEnum):
    RUNS = "can run"
    UNKNOWN = "known once it runs"  # the signature of a user's kernel or a plug-in decides
    TOO_LARGE = "too large for the memory"
    CANNOT = "cannot run"


@dataclass(frozen=True)
class Support:
    """One backend on one case."""

    outlook: Outlook
    reason: str = ""
    needed_bytes: int = 0


def plan_for_this_machine(request: Request, store: Store) -> Plan:
    """It runs none of the user's code, so it is quick, and it is never carried out."""
    with Supervisor(request.device) as supervisor:
        plan = plan_for(request.with_folder_kernels(), lambda names: [probe(supervisor, names)])
    return with_reused_results(plan, store)


def plan_for_any_gpu(request: Request) -> Plan:
    """A plan for a machine that cannot be asked, such as a cluster's. It is never carried out."""
    everything = dict.fromkeys(BACKENDS, Availability())
    machine = Machine({"device_type": "cuda"}, "", {}, everything)
    return plan_for(request.with_folder_kernels(), lambda names: [machine])


def support_for(case: Case, choice: Choice, plan: Plan | None) -> Support:
    """On the plan's machine; with no plan, on some GPU on which the backend is installed."""
    if refusal := plan.skip_reason(case, choice) if plan else choice.refusal(case):
        return Support(Outlook.CANNOT, refusal)
    arch = plan.machine.arch if plan else None
    call = None if choice.kernel else choice.backend.call_for(case, arch)
    needed = needed_bytes(case, call.layout(case) if call else Layout("packed"))
    if plan and needed > plan.machine.environment["device_memory_bytes"]:
        return Support(Outlook.TOO_LARGE, "it needs more memory than the device has", needed)
    if not call:
        return Support(Outlook.UNKNOWN, "its signature decides, once it is imported", needed)
    return Support(Outlook.RUNS, "", needed)
