"""The one way from a request to a run, whether on this machine or on a Ray cluster."""

import importlib.util
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from attncore.errors import InputError
from attncore.jobs.plan import Plan, make_plan, plan_for
from attncore.jobs.request import Request
from attncore.jobs.supervisor import Supervisor
from attncore.jobs.sweep import Report, run_plan
from attncore.store.runs import Run, Store


@contextmanager
def launch(request: Request, store: Store) -> Iterator[tuple[Plan, Callable[[Report], Run]]]:
    """The plan, and the function that carries it out."""
    if not request.ray:
        with Supervisor(request.device, request.timeout_s) as supervisor:
            plan = make_plan(request, store, supervisor)
            yield plan, partial(run_plan, plan, store, supervisor)
        return
    if not importlib.util.find_spec("ray"):
        raise InputError("spreading cases over GPUs needs Ray: pip install 'ray[client]'")
    from attncore.jobs.ray_cluster import Cluster
    from attncore.jobs.ray_sweep import run_on_cluster

    with Cluster(request) as cluster:
        plan = plan_for(request, store, cluster.probe, cluster.tensor_shapes)
        yield plan, partial(run_on_cluster, plan, store, cluster)
