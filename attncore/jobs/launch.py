"""The one way from a request to a run, whether on this machine or on a Ray cluster."""

import importlib.util
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING

from attncore.backends.capabilities import CPU
from attncore.cases.case import Case
from attncore.errors import InputError
from attncore.jobs.execute import Report, device_to_ourselves, run_plan
from attncore.jobs.functions import identify
from attncore.jobs.plan import Plan, plan_for
from attncore.jobs.probe import probe, tensor_shapes
from attncore.jobs.request import Request
from attncore.jobs.reuse import with_reused_results
from attncore.jobs.supervisor import Supervisor
from attncore.store.run_file import Run
from attncore.store.runs import Store

if TYPE_CHECKING:
    from attncore.jobs.ray.cluster import Cluster


@contextmanager
def launch(request: Request, store: Store) -> Iterator[tuple[Plan, Callable[[Report], Run]]]:
    """The plan, and the function that carries it out."""
    request = request.with_folder_kernels()
    if not request.ray:
        with Supervisor(request.device, request.timeout_s) as supervisor:
            plan = make_plan(request, store, supervisor)
            yield plan, partial(run_plan, plan, store, supervisor)
        return
    with _cluster(request) as cluster:
        from attncore.jobs.ray.execute import run_on_cluster

        plan = plan_for(request, cluster.probe, cluster.tensor_shapes, cluster.identify)
        plan = with_reused_results(plan, store, cluster.changed_files)
        yield plan, partial(run_on_cluster, plan, store, cluster)


def gpus_of_cluster(request: Request) -> set[tuple[str, int]]:
    """The name and the memory of each model of GPU that would measure it."""
    with _cluster(request) as cluster:
        found = [machine.environment for machine in cluster.probe([]) if machine.arch != CPU]
    return {(each["device"], each["device_memory_bytes"]) for each in found}


def _cluster(request: Request) -> "Cluster":
    if not importlib.util.find_spec("ray"):
        raise InputError("spreading cases over GPUs needs Ray: pip install 'ray[client]'")
    from attncore.jobs.ray.cluster import Cluster

    return Cluster(request)


def make_plan(request: Request, store: Store, supervisor: Supervisor) -> Plan:
    """The work that is left of a request on this machine."""

    def identify_alone(cases: Sequence[Case]) -> list[Case | None]:
        """On a GPU it is enough work to spoil the times of another job."""
        machine = probe(supervisor, [])
        lock = device_to_ourselves(machine.device_key, lambda: None)
        with nullcontext() if machine.arch == CPU else lock:
            return identify(supervisor, request.functions, cases)

    shapes = partial(tensor_shapes, supervisor)
    plan = plan_for(request, lambda names: [probe(supervisor, names)], shapes, identify_alone)
    return with_reused_results(plan, store)
