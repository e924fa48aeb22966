"""Which backends run by default, and which of them a suite expects a bug of."""

import itertools
from collections.abc import Collection

from attncore.backends.choice import choose_backend
from attncore.backends.table import BACKENDS
from attncore.cases.bugs import Bug
from attncore.cases.case import Case
from attncore.cases.describe import describe
from attncore.cases.suite import Suite
from attncore.errors import InputError

KnownBugs = dict[tuple[str, str], Bug]  # by case id and backend


def default_backends(
    cases: Collection[Case], *, slow_to_compile: bool = True, for_ranking: bool = False
) -> list[str]:
    """The backends for the workloads of these cases, when a user names none.

    A suite takes them all. Where someone is waiting, those that compile for seconds at every
    shape are left out. A search for the fastest also leaves out the yardsticks, such as `naive`,
    and the approximate kernels. A specialist is taken only if it can run one of the cases.
    """
    workloads = {case.workload for case in cases}
    return [
        name
        for name, backend in BACKENDS.items()
        if workloads.intersection(backend.workloads)
        and (slow_to_compile or not backend.compile_s)
        and not (for_ranking and (backend.yardstick or backend.approximate))
        and (not backend.specialist or any(backend.call_for(case) for case in cases))
    ]


def known_bugs(suite: Suite) -> KnownBugs:
    bugs: KnownBugs = {}
    for sweep, cases in suite.expanded:
        if not sweep.bug:
            continue
        for case, name in itertools.product(cases, sweep.backends or ()):
            if bugs.setdefault((case.id, choose_backend(name).name), sweep.bug) != sweep.bug:
                raise InputError(
                    f"{suite.name}: two bugs have the case {describe(case)} on {name}; "
                    "give one of them another seed"
                )
    return bugs
